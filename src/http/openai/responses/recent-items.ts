import { Recent } from "../../../base/recent.ts";
import type { Message } from "../../../chat/conversation.ts";

const MAX_CHARACTERS = 8 * 1024 * 1024;

/**
 * The latest output items, by id. The route keeps no conversations, but by default the Vercel AI SDK sends an
 * earlier answer back as a reference to its id. Only its client has seen an id, which is random.
 */
export class RecentItems {
  readonly #items = new Recent<Message>(MAX_CHARACTERS);

  add(id: string, message: Message): void {
    const { content, reasoning = "", toolCalls } = message;
    this.#items.add(id, message, content.length + reasoning.length + (toolCalls?.[0]?.arguments.length ?? 0));
  }

  find(id: string): Message | undefined {
    return this.#items.get(id);
  }
}
