import type { JSX } from "preact";
import { useId, useState } from "preact/hooks";
import type { ApiError } from "../api/client.ts";
import { KEY_HEADER, keepSecret } from "../api/secrets.ts";

interface ProblemsProps {
  /** Only the first shows, since one cause often fails them all. */
  readonly errors: readonly (ApiError | undefined)[];
  onKeysChanged(): void;
}

/** Says what failed, and asks for the key if that would mend it. */
export function Problems({ errors, onKeysChanged }: ProblemsProps): JSX.Element | null {
  const error = errors.find(Boolean);
  if (!error) return null;
  const { status, message } = error;
  const header = /expecting header '(.+)'/.exec(message)?.[1];
  if (status === 403 && header) {
    const keep = (value: string): void => keepSecret(header, value);
    return <SecretForm label={`Value of ${header}`} why={`${message}.`} keep={keep} onKept={onKeysChanged} />;
  }
  if (status === 401 || (status === 403 && message.includes("admin key"))) {
    const why =
      status === 403
        ? "This key allows inference. Reasons, failures, loading and unloading need an admin key."
        : message.includes("not valid")
          ? "The server does not know this key."
          : "The server asks for a key. It is kept in this tab only.";
    const keep = (key: string): void => keepSecret(KEY_HEADER, `Bearer ${key}`);
    return <SecretForm label="API key" why={why} keep={keep} onKept={onKeysChanged} />;
  }
  return (
    <p class="notice bad" role="alert">
      {message}
    </p>
  );
}

interface SecretFormProps {
  readonly label: string;
  readonly why: string;
  keep(secret: string): void;
  onKept(): void;
}

function SecretForm({ label, why, keep, onKept }: SecretFormProps): JSX.Element {
  const [secret, setSecret] = useState("");
  const id = useId();
  function submit(event: Event): void {
    event.preventDefault();
    keep(secret.trim());
    onKept();
  }
  // The field has no name, so that no submission could put it in a URL.
  return (
    <form class="notice secret" onSubmit={submit}>
      <p role="alert">{why}</p>
      <label for={id}>{label}</label>
      <input
        id={id}
        type="password"
        autocomplete="off"
        required
        pattern="[\s\x21-\x7e]+"
        title="Letters, digits and punctuation of ASCII"
        value={secret}
        onInput={(event) => setSecret(event.currentTarget.value)}
      />
      <button type="submit" class="primary">
        Use key
      </button>
    </form>
  );
}
