// Short names for the API's types. `npm run types` generates openapi.d.ts from the committed spec.
import type { ComponentChildren } from "preact";
import type { components, paths } from "./openapi";

type Schemas = components["schemas"];
type Json<T> = T extends { content: { "application/json": infer Body } } ? Body : undefined;

declare global {
  type View = ComponentChildren;

  namespace Api {
    type Method = "get" | "post" | "put" | "patch" | "delete";
    type Route<M extends Method> = { [P in keyof paths]: paths[P] extends Record<M, object> ? P : never }[keyof paths];
    type Answer<M extends Method, P extends keyof paths> = paths[P][M] extends { responses: infer R }
      ? Json<R[keyof R & (200 | 201 | 204)]>
      : never;
    type Body<M extends Method, P extends keyof paths> = paths[P][M] extends { requestBody: infer B }
      ? Json<B>
      : undefined;
    type Item<P extends keyof paths> = Answer<"get", P> extends { items: (infer I)[] } ? I : never;
    /** Those that the route names fill its path, and the rest form the query. */
    type Params = Record<string, string | number | boolean | null | undefined>;
    type Schema<Name extends keyof Schemas> = Schemas[Name];

    type Branch = Schemas["Branch"];
    type Endpoint = Schemas["Endpoint"];
    type Event = Schemas["Event"];
    type Link = Schemas["Link"] &
      Schemas["LinkStatus"] &
      Required<Pick<Schemas["LinkStatus"], "granted_bps" | "rate_bps" | "tasks">>;
    type Path = Schemas["TransferPath"];
    type Refusal = Schemas["Refusal"];
    type Reservation = Schemas["Reservation"];
    type Sample = Item<"/v1/tasks/{id}/samples">;
    type Schedule = Schemas["Schedule"];
    type Session = Answer<"get", "/v1/session">;
    type Statement = Answer<"get", "/v1/statements/{month}">;
    type Transfer = Schemas["Transfer"];
  }
}
