// Asks the server.

import { current } from "./state.js";

const LASTING_STATUSES = [400, 404, 501];

/** One line of questions, in which a new question abandons the one before it. */
export class Channel {
  #controller = null;

  abandon() {
    this.#controller?.abort();
  }

  /** Resolves to the answer, or to null if it was abandoned. Throws an Error with a plain message. */
  async ask(route, parameters = {}) {
    this.abandon();
    const { signal } = (this.#controller = new AbortController());
    const query = new URLSearchParams({ ...parameters, split: current().split });
    let response, answer;
    try {
      response = await fetch(`api/${route}?${query}`, { signal });
      answer = await response.json();
    } catch {
      if (signal.aborted) return null;
      if (response?.status === 403) throw new Error("The viewer was started again. Open its new address.");
      throw new Error("The viewer does not answer. Is `tfrecord-fs view` still running?");
    }
    if (signal.aborted) return null;
    if (response.ok) return answer;
    const isLasting = LASTING_STATUSES.includes(response.status);
    throw Object.assign(new Error(answer.error), { isLasting, status: response.status });
  }
}
