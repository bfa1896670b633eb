import { useLayoutEffect } from "preact/hooks";

const SETTLE_MS = 200;

/**
 * Keeps the scroll position of each step in the browser's history. The browser would restore it before the page
 * has been drawn, and so lose it. `page` differs for each page.
 */
export function useScrollMemory(page: string): void {
  useLayoutEffect(() => {
    history.scrollRestoration = "manual";
    const ended = new AbortController();
    const on = (type: string, listener: () => void): void =>
      addEventListener(type, listener, { signal: ended.signal, capture: true, passive: true });

    // A page grows as its answers come, so this goes on until it is tall enough or the reader takes over.
    let wanted: number | undefined = history.state?.scrollY ?? 0;
    const restore = (): void => {
      if (wanted === undefined) return;
      scrollTo(0, wanted);
      if (scrollY >= wanted - 1) wanted = undefined;
    };
    const growth = new ResizeObserver(restore);
    growth.observe(document.body);
    restore();
    for (const type of ["wheel", "keydown", "pointerdown"])
      on(type, () => {
        wanted = undefined;
      });

    let timer: number | undefined;
    const save = (): void => {
      if (wanted === undefined && history.state?.scrollY !== scrollY) history.replaceState({ scrollY }, "");
    };
    on("click", save);
    on("scroll", () => {
      clearTimeout(timer);
      timer = setTimeout(save, SETTLE_MS);
    });
    on("popstate", () => clearTimeout(timer));
    return () => {
      ended.abort();
      growth.disconnect();
      clearTimeout(timer);
    };
  }, [page]);
}
