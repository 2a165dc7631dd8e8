//! The role and scope that each operation needs. The broker then decides what is whose.

use spanlease_api_types::access::{
    Role::{self, Admin, Member, Viewer},
    Scope::{self, Access, Endpoints, Network, Reservations, Transfers, Usage},
};
use spanlease_broker::{Account, Actor};
use spanlease_model::problem::Code;

use crate::problem::{ApiError, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rule {
    /// Its handler checks a password, a signature, an invite or an agent's token.
    Own,
    /// In any scope.
    Anyone,
    In(Scope, Role),
    /// It can hand out rights, and so needs an admin with every scope.
    Full,
}

use Rule::{Anyone, Full, In, Own};

/// By the operation's id. One that is not named here is refused.
pub(crate) fn rule(operation: &str) -> Option<Rule> {
    Some(match operation {
        "get_sign_in_methods" | "sign_in" | "sign_in_by_link" | "start_oidc" | "finish_oidc" => Own,
        "enrol_agent" | "connect_agent" | "get_file_list" | "controller_callback" => Own,

        "get_session" | "sign_out" | "change_password" | "create_sign_in_link" => Anyone,
        "list_endpoints" | "list_tenants" | "get_tenant" | "list_inboxes" | "get_destinations" => Anyone,
        "get_endpoint" | "get_tenant_terms" | "get_inbox" => Anyone,
        // These check the scope of the task's kind.
        "get_task" | "get_task_usage" | "list_samples" => Anyone,

        "change_schedule" | "run_schedule" | "remove_files" => In(Transfers, Member),
        "list_transfers" | "get_transfer" | "follow_transfer" | "report_transfer" | "quote_transfer" | "list_files"
        | "list_schedules" | "get_schedule" | "follow_schedule" | "get_checkup" => In(Transfers, Viewer),
        "create_transfer" | "repeat_transfer" | "change_transfer" | "cancel_transfer" | "pause_transfer"
        | "resume_transfer" | "create_schedule" | "cancel_schedule" | "pause_schedule" | "resume_schedule"
        | "create_checkup" => In(Transfers, Member),

        "list_reservations" | "get_reservation" | "follow_reservation" | "get_service" | "get_availability" => {
            In(Reservations, Viewer)
        }
        "create_reservation"
        | "change_reservation"
        | "renew_reservation"
        | "release_reservation"
        | "cancel_reservation"
        | "pause_reservation"
        | "resume_reservation"
        | "create_forward"
        | "create_share"
        | "create_route"
        | "close_service" => In(Reservations, Member),

        "create_invite" | "revoke_agent" | "create_inbox" | "remove_inbox" | "set_destinations" => In(Endpoints, Admin),
        "change_endpoint" | "reset_capacity" | "change_inbox" => In(Endpoints, Admin),
        "remove_endpoint" | "list_invites" | "revoke_invite" => In(Endpoints, Admin),

        "get_statement" | "list_tenant_usage" | "list_statement_lines" | "list_tariffs" | "get_tariff" => {
            In(Usage, Viewer)
        }
        "set_tariff" | "remove_tariff" => In(Usage, Admin),

        "list_tokens" | "create_token" | "revoke_token" => In(Access, Viewer),
        "list_users" | "get_user" | "list_audit_entries" | "get_oidc_provider" | "list_signing_keys"
        | "list_webhooks" | "list_deliveries" | "remove_webhook" | "test_webhook" | "retry_delivery" => {
            In(Access, Admin)
        }

        "get_topology" | "list_links" | "get_link_calendar" | "get_drain" | "list_controllers" => In(Network, Viewer),
        "export_topology" => In(Network, Viewer),
        "rename_site" | "remove_site" => In(Network, Admin),
        "drain_link" | "undrain_link" | "add_traffic" => In(Network, Member),
        "apply_topology" | "register_controller" | "remove_controller" | "set_tenant_terms" | "change_tenant_terms" => {
            In(Network, Admin)
        }

        "create_user"
        | "change_user"
        | "remove_user"
        | "create_tenant"
        | "rename_tenant"
        | "remove_tenant"
        | "create_tenant_token"
        | "create_webhook"
        | "set_oidc_provider"
        | "change_oidc_provider"
        | "remove_oidc_provider"
        | "rotate_signing_key"
        | "retire_signing_key" => Full,
        _ => return None,
    })
}

/// These reach into a tenant's files or hosts, which for an operator is as much as issuing the tenant's token.
pub(crate) fn for_account(operation: &str, rule: Rule, account: Account) -> Rule {
    match (operation, account) {
        (
            "create_transfer" | "repeat_transfer" | "create_schedule" | "create_forward" | "create_share"
            | "create_route" | "create_invite" | "change_schedule" | "run_schedule",
            Account::Operator,
        ) => Full,
        _ => rule,
    }
}

impl Rule {
    /// As the API's document says it.
    pub(crate) fn describe(self) -> Option<String> {
        match self {
            Own | Anyone => None,
            In(scope, role) => Some(format!("the role {role} and the scope {scope}")),
            Full => Some("the role admin and every scope".into()),
        }
    }

    pub(crate) fn check(self, actor: &Actor) -> Result<()> {
        let allowed = match self {
            Own | Anyone => true,
            In(scope, role) => actor.session.role >= role && actor.has_scope(scope),
            Full => actor.session.role == Admin && actor.session.scopes.is_none(),
        };
        match self.describe().filter(|_| !allowed) {
            None => Ok(()),
            Some(need) => Err(ApiError::new(Code::Forbidden, format!("this needs {need}"))),
        }
    }
}
