import { KEY_HEADER, secretHeaders } from "../../api/secrets.ts";

/** A header whose value the code reads from the environment, so that no key is ever on show. */
export interface Secret {
  readonly header: string;
  readonly prefix: string;
  readonly variable: string;
}

export function secretsInUse(): Secret[] {
  return secretHeaders().map(([header, value]) =>
    header === KEY_HEADER && value.startsWith("Bearer ")
      ? { header: "Authorization", prefix: "Bearer ", variable: "API_KEY" }
      : { header, prefix: "", variable: `HEADER_${header.toUpperCase().replace(/\W/g, "_")}` },
  );
}
