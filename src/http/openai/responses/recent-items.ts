import { Recent } from "../../../base/recent.ts";
import type { Message } from "../../../chat/conversation.ts";

const MAX_CHARACTERS = 8 * 1024 * 1024;

/** Those of one key's name. */
export interface RecentItems {
  add(id: string, message: Message): void;
  find(id: string): Message | undefined;
}

/**
 * The latest output items, by id. The route keeps no conversations, but by default the Vercel AI SDK sends an
 * earlier answer back as a reference to its id. Only its client has seen an id, which is random.
 */
export class RecentItemStore {
  readonly #items = new Recent<Message>(MAX_CHARACTERS);

  of(keyName = ""): RecentItems {
    return {
      add: (id, message) => {
        const { content, reasoning = "", toolCalls } = message;
        const size = content.length + reasoning.length + (toolCalls?.[0]?.arguments.length ?? 0);
        this.#items.add(`${keyName} ${id}`, message, size);
      },
      find: (id) => this.#items.get(`${keyName} ${id}`),
    };
  }
}
