"""Certificates for tests of TLS."""

import subprocess


def identity(folder, name):
    """A certificate that is its own authority, and its key."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    what = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN={name}"
    where = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(["openssl", *what.split(), *where], check=True, capture_output=True)
    return str(cert), str(key)
