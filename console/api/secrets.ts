// Keys stay in this tab's session storage, and leave it only as headers to this server.

const ITEM = "despina.headers";

export const KEY_HEADER = "authorization";

export function secretHeaders(): [name: string, value: string][] {
  return Object.entries(JSON.parse(sessionStorage.getItem(ITEM) ?? "{}"));
}

export function keepSecret(header: string, value: string): void {
  sessionStorage.setItem(ITEM, JSON.stringify(Object.fromEntries([...secretHeaders(), [header, value]])));
}

export function forgetSecrets(): void {
  sessionStorage.removeItem(ITEM);
}
