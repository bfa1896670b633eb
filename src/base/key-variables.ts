/** Where the environment gives the server its API keys, by what they allow. */
export const KEY_VARIABLES = { inference: "DESPINA_API_KEY", admin: "DESPINA_ADMIN_KEY" } as const;

/** For a worker: a model that logs its environment must not give the keys away. */
export function withoutKeys(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  return { ...env, [KEY_VARIABLES.inference]: undefined, [KEY_VARIABLES.admin]: undefined };
}
