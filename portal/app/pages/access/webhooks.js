// Webhooks, and each one's delivery log.
import { change, everything } from "../../core/api.js";
import { invalid } from "../../core/form.js";
import { count, DASH, inert, moment, relative, sentence, words } from "../../core/format.js";
import { html } from "../../core/html.js";
import { mayGrant } from "../../core/permissions.js";
import { useList, useResource } from "../../core/resource.js";
import { button } from "../../ui/buttons.js";
import { ask, confirm } from "../../ui/dialog.js";
import { anyOf, input, select } from "../../ui/fields.js";
import { code, link, muted, page, panel, twoLines } from "../../ui/layout.js";
import { reveal } from "../../ui/secret.js";
import { empty } from "../../ui/states.js";
import { badge } from "../../ui/status.js";
import { pagedTable } from "../../ui/table.js";

/** @type {Api.Schema<"EventKind">[]} */
const EVENTS = [
  "submitted",
  "admitted",
  "state_changed",
  "at_risk",
  "on_track",
  "late",
  "destination_ended",
  "path_changed",
  "service_changed",
  "ending_soon",
  "run_succeeded",
  "run_failed",
  "run_refused",
  "run_skipped",
  "run_late",
];

const NEEDS_ME =
  "Failures, refusals, skipped runs, stuck transfers, and promises that are at risk or missed. Each call names the cause.";

/** @param {Api.Schema<"EventKind">} kind */
const eventName = (kind) => (kind === "needs_attention" ? "When something needs me" : words(kind));

const addWebhook = () =>
  ask({
    title: "New webhook",
    verb: "Add webhook",
    initial: { which: "needs_attention", events: ["state_changed", "at_risk", "late"] },
    fields: (form) => [
      input(form, "url", "URL", {
        type: "url",
        placeholder: "https://example.com/spanlease",
        hint: "A private address needs your operator's permission.",
      }),
      select(
        form,
        "which",
        "Send",
        [
          ["needs_attention", "Tell me when something needs me"],
          ["all", "All events but rate changes"],
          ["some", "Chosen events"],
        ],
        { hint: form.values.which === "needs_attention" && NEEDS_ME },
      ),
      form.values.which === "some" &&
        anyOf(
          form,
          "events",
          "Events",
          EVENTS.map((kind) => [kind, words(kind)]),
        ),
    ],
    async run(form) {
      const { which } = form.values;
      const events = which === "all" ? undefined : which === "some" ? form.values.events : [which];
      if (events?.length === 0) throw invalid("events", "choose at least one");
      const { secret } = await change("post", "/v1/webhooks", {}, { url: form.need("text", "url"), events });
      reveal({
        title: "The webhook's secret",
        secret: ["secret", secret ?? ""],
        text: "Each call is signed with it, as Standard Webhooks specifies.",
      });
    },
  });

/** @param {Api.Item<"/v1/webhooks">} webhook */
const remove = ({ id }) =>
  confirm({
    title: "Remove this webhook?",
    text: "Deliveries that are pending are dropped, and its log is deleted.",
    verb: "Remove webhook",
    run: () => change("delete", "/v1/webhooks/{id}", { id }),
  });

export function Webhooks() {
  return page(
    {
      title: "Webhooks",
      lead: "Signed calls to your systems when something happens to a task.",
      actions: mayGrant() && button("New webhook", addWebhook, { icon: "plus", kind: "primary" }),
    },
    panel(
      pagedTable(
        useList("/v1/webhooks", {}, { every: 5000 }),
        [
          [
            "URL",
            (it) =>
              twoLines(
                link(inert(it.url), `/webhooks/${it.id}`),
                it.events?.map(eventName).join(", ") ?? "All events but rate changes",
              ),
            "wide",
          ],
          ["Pending", (it) => count(it.pending), "number"],
          ["Failed", (it) => count(it.failed), "number"],
          ["Actions", (it) => button("Remove", () => remove(it), { kind: "small danger", of: it.url }), "actions"],
        ],
        empty(
          "webhook",
          "No webhooks",
          "Start a training job when its data has arrived, or page someone when a deadline is at risk.",
        ),
      ),
    ),
  );
}

/** @param {Api.Item<"/v1/webhooks/{id}/deliveries">} delivery */
const attempts = ({ attempts }) =>
  attempts.length === 0
    ? DASH
    : attempts.map(
        ({ at, status, error }) =>
          html`<div class="small">${muted(moment(at, true))} ${status ? `HTTP ${status}` : sentence(error ?? "no answer")}</div>`,
      );

/** @param {{id: string}} props */
export function Deliveries({ id }) {
  const webhook = useResource(id, async () => (await everything("/v1/webhooks")).find((it) => it.id === id)).data;
  const test = () => change("post", "/v1/webhooks/{id}/test", { id });
  const retry = (/** @type {string} */ delivery) =>
    change("post", "/v1/webhooks/{id}/deliveries/{delivery}/retry", { id, delivery });
  return page(
    {
      title: "Delivery log",
      lead: webhook && inert(webhook.url),
      parent: ["Webhooks", "/webhooks"],
      actions: webhook && button("Send a test", test, { icon: "send" }),
    },
    panel(
      pagedTable(
        useList("/v1/webhooks/{id}/deliveries", { id, limit: 25 }, { every: 2000 }),
        [
          [
            "Event",
            (it) =>
              twoLines(
                it.task_id ? link(code(it.type), `/${it.type.split(".")[0]}s/${it.task_id}`) : code(it.type),
                moment(it.created_at, true),
              ),
            "wide",
          ],
          [
            "State",
            (it) => twoLines(badge(it.state), it.next_attempt_at && `Next try ${relative(it.next_attempt_at)}`),
          ],
          ["Attempts", attempts],
          ["Actions", (it) => button("Send again", () => retry(it.id), { kind: "small", of: it.type }), "actions"],
        ],
        empty("webhook", "Nothing has been sent", "Send a test to try your receiver."),
      ),
    ),
  );
}
