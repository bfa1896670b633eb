#!/bin/sh
# The image's `despina` and `tritonserver`. Node.js does not reap orphans, such as the children of a worker
# that was killed, so tini does. It is here and not in ENTRYPOINT, which a pod's `command` replaces.
exec tini -s -- node /opt/despina/dist/cli/main.js "$@"
