import type { JSX } from "preact";
import { useId, useState } from "preact/hooks";
import type { ApiError } from "../api/client.ts";
import { needsAdmin, tryKey } from "../api/keys.ts";
import { keepSecret, secretHeaders } from "../api/secrets.ts";

interface ProblemsProps {
  /** Only the first shows, since one cause often fails them all. */
  readonly errors: readonly (ApiError | undefined)[];
  onKeysChanged(): void;
}

const FOR_ADMINS = "Reasons, failures, traffic, loading and unloading need an admin key.";

/** Says what failed, and asks for the key if that would mend it. */
export function Problems({ errors, onKeysChanged }: ProblemsProps): JSX.Element | null {
  const error = errors.find(Boolean);
  if (!error) return null;
  const { status, message } = error;
  const header = /expecting header '(.+)'/.exec(message)?.[1];
  if (status === 403 && header) {
    const wasGiven = secretHeaders().some(([name]) => name === header);
    const keep = async (value: string): Promise<string | undefined> => {
      if (!/^[\x20-\x7e]+$/.test(value.trim())) return "A header's value is ASCII. Paste the value alone.";
      return void keepSecret(header, value.trim());
    };
    const why = `${message}.${wasGiven ? " The server refused the value that was given." : ""}`;
    return <SecretForm label={`Value of ${header}`} why={why} keep={keep} onKept={onKeysChanged} />;
  }
  if (needsAdmin(error) && message.includes("has no admin key"))
    return <p class="notice">{`${FOR_ADMINS} ${message.slice(message.indexOf("The server has"))}`}</p>;
  if (status === 401 || needsAdmin(error)) {
    const why =
      status === 403
        ? `This key allows inference. ${FOR_ADMINS}`
        : message.includes("not valid")
          ? "The server no longer knows this tab's key."
          : "The server asks for a key. It is kept in this tab only.";
    const keep = (key: string): Promise<string | undefined> => tryKey(key, status === 403);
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
  /** Resolves with why it was not kept, if it was not. */
  keep(secret: string): Promise<string | undefined>;
  onKept(): void;
}

function SecretForm({ label, why, keep, onKept }: SecretFormProps): JSX.Element {
  const [secret, setSecret] = useState("");
  const [refusal, setRefusal] = useState<string | undefined>(undefined);
  const id = useId();
  async function submit(event: Event): Promise<void> {
    event.preventDefault();
    setRefusal(undefined);
    const refused = await keep(secret);
    if (refused) setRefusal(refused);
    else onKept();
  }
  // The field has no name, so that no submission could put it in a URL.
  return (
    <form class="notice secret" onSubmit={submit}>
      <p role="alert">
        {why} {refusal && <span class="alarm">{refusal}</span>}
      </p>
      <label for={id}>{label}</label>
      <input
        id={id}
        type="password"
        autocomplete="off"
        required
        aria-invalid={refusal !== undefined}
        value={secret}
        onInput={(event) => setSecret(event.currentTarget.value)}
      />
      <button type="submit" class="primary">
        Use key
      </button>
    </form>
  );
}
