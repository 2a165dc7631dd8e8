// Every page, who may see it, and its place in the menu.
import { isOperator, may, mayGrant } from "./core/permissions.js";
import { Account } from "./pages/access/account.js";
import { AuditLog } from "./pages/access/audit.js";
import { Security } from "./pages/access/security.js";
import { Tokens } from "./pages/access/tokens.js";
import { Users } from "./pages/access/users.js";
import { Deliveries, Webhooks } from "./pages/access/webhooks.js";
import { EndpointPage } from "./pages/endpoints/detail.js";
import { Endpoints } from "./pages/endpoints/list.js";
import { AllEndpoints } from "./pages/endpoints/operated.js";
import { Sharing } from "./pages/endpoints/sharing.js";
import { Health } from "./pages/network/health.js";
import { LinkPage } from "./pages/network/link.js";
import { Network } from "./pages/network/overview.js";
import { Topology } from "./pages/network/topology.js";
import { Overview } from "./pages/overview.js";
import { ReservationPage } from "./pages/reservations/detail.js";
import { Reservations } from "./pages/reservations/list.js";
import { NewReservation } from "./pages/reservations/new.js";
import { SchedulePage } from "./pages/schedules/detail.js";
import { Schedules } from "./pages/schedules/list.js";
import { NewSchedule } from "./pages/schedules/new.js";
import { Setup } from "./pages/setup.js";
import { TenantPage } from "./pages/tenants/detail.js";
import { Tenants } from "./pages/tenants/list.js";
import { Tariffs } from "./pages/tenants/tariffs.js";
import { TransferPage } from "./pages/transfers/detail.js";
import { Transfers } from "./pages/transfers/list.js";
import { NewTransfer } from "./pages/transfers/new.js";
import { Usage } from "./pages/usage.js";

/**
 * @typedef {object} Route
 * @property {string} path A last `*` stands for the page's `id`.
 * @property {(props: {id: string, query: Record<string, string>}) => View} page
 * @property {[group: string, label: string, icon: import("./ui/icon.js").Icon]} [menu]
 * @property {"tenant" | "operator"} [only]
 * @property {import("./core/permissions.js").Role} [role]
 * @property {import("./core/permissions.js").Scope} [scope]
 * @property {boolean} [grants] It needs an admin with every scope.
 */

// prettier-ignore
/** @type {Route[]} */
const ROUTES = [
  { path: "/", page: Overview, menu: ["", "Overview", "layout-dashboard"], only: "tenant" },
  { path: "/", page: Network, menu: ["", "Network", "network"], only: "operator", scope: "network" },
  { path: "/links/*", page: LinkPage, only: "operator", scope: "network" },
  { path: "/health", page: Health, menu: ["", "Health", "heart-pulse"], only: "operator", scope: "network" },
  { path: "/topology", page: Topology, menu: ["", "Topology", "waypoints"], only: "operator", scope: "network" },
  { path: "/setup", page: Setup, menu: ["", "Set-up", "list-checks"], only: "operator", grants: true },
  { path: "/transfers", page: Transfers, menu: ["Tasks", "Transfers", "send"], scope: "transfers" },
  { path: "/transfers/new", page: NewTransfer, only: "tenant", scope: "transfers" },
  { path: "/transfers/*", page: TransferPage, scope: "transfers" },
  { path: "/reservations", page: Reservations, menu: ["Tasks", "Reservations", "calendar-range"], scope: "reservations" },
  { path: "/reservations/new", page: NewReservation, only: "tenant", scope: "reservations" },
  { path: "/reservations/*", page: ReservationPage, scope: "reservations" },
  { path: "/schedules", page: Schedules, menu: ["Tasks", "Schedules", "calendar-clock"], scope: "transfers" },
  { path: "/schedules/new", page: NewSchedule, only: "tenant", role: "member", scope: "transfers" },
  { path: "/schedules/*", page: SchedulePage, scope: "transfers" },
  { path: "/endpoints", page: Endpoints, menu: ["Resources", "Endpoints", "server"], only: "tenant", scope: "endpoints" },
  { path: "/endpoints/*", page: EndpointPage, scope: "endpoints" },
  { path: "/sharing", page: Sharing, menu: ["Resources", "Sharing", "inbox"], only: "tenant", scope: "endpoints" },
  { path: "/usage", page: Usage, menu: ["Resources", "Usage", "receipt"], only: "tenant", scope: "usage" },
  { path: "/tenants", page: Tenants, menu: ["Customers", "Tenants", "building"], only: "operator" },
  { path: "/tenants/*", page: TenantPage, only: "operator" },
  { path: "/endpoints", page: AllEndpoints, menu: ["Customers", "Endpoints", "server"], only: "operator", scope: "endpoints" },
  { path: "/tariffs", page: Tariffs, menu: ["Customers", "Tariffs", "tags"], only: "operator", scope: "usage" },
  { path: "/usage", page: Usage, menu: ["Customers", "Usage", "receipt"], only: "operator", scope: "usage" },
  { path: "/users", page: Users, menu: ["Access", "Users", "users"], role: "admin", scope: "access" },
  { path: "/tokens", page: Tokens, menu: ["Access", "API tokens", "key-round"], scope: "access" },
  { path: "/webhooks", page: Webhooks, menu: ["Access", "Webhooks", "webhook"], only: "tenant", role: "admin", scope: "access" },
  { path: "/webhooks/*", page: Deliveries, only: "tenant", role: "admin", scope: "access" },
  { path: "/security", page: Security, menu: ["Access", "Security", "shield-check"], only: "operator", role: "admin", scope: "access" },
  { path: "/audit", page: AuditLog, menu: ["Access", "Audit log", "scroll-text"], role: "admin", scope: "access" },
  { path: "/account", page: Account },
];

const ofThisAccount = () => ROUTES.filter(({ only }) => !only || (only === "operator") === isOperator());

/** @param {Route} route */
export const isAllowed = ({ role = "viewer", scope, grants }) => (grants ? mayGrant() : may(role, scope));

/** @param {string} path */
export function findRoute(path) {
  const [, pattern, id = ""] = path.match(/^(\/[a-z]+\/)(\w[\w.-]*)$/) ?? [];
  const route = ofThisAccount().find((route) => route.path === path || route.path === `${pattern}*`);
  return { route, id };
}

export const menu = () =>
  ofThisAccount()
    .filter(isAllowed)
    .flatMap(({ path, menu }) => (menu ? [{ path, group: menu[0], label: menu[1], icon: menu[2] }] : []));
