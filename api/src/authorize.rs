//! The middleware of every route: it authenticates the caller, checks the policy, and audits what changes anything.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::LazyLock,
};

use axum::{
    body::{self, Body},
    extract::{ConnectInfo, FromRequest, FromRequestParts, MatchedPath, Request, State},
    http::{Method, StatusCode, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde_json::{Map, Value};
use spanlease_api_types::access::{Role, Scope};
use spanlease_broker::{Actor, AuditedRequest, Broker, Caller};
use spanlease_model::{Secret, problem::Code};

use crate::{
    browser, concurrency,
    extract::{Bearer, RawBody, bearer_token},
    policy::{self, Rule},
    problem::{ApiError, Result},
    spec,
};

/// The fields of a request that go into the audit log. None holds a secret or a file's name.
const RECORDED: &str = "name role scopes expires_in_s tenant guest endpoint endpoints site sites tenants start end deadline \
                        within_s duration_s size_bytes rate_bps burst_bps max_rate_bps protect dry_run weight quota_bps \
                        max_tasks tariff prefixes dscps currency per_tb per_deadline_gbps per_gbps_hour issuer client_id events \
                        allow max_files_per_s file_count cron time_zone by labels max_delete relays via lease_s extend_s";

static OPERATIONS: LazyLock<HashMap<(String, Method), String>> = LazyLock::new(|| {
    let mut document = spec::openapi();
    spec::operations(&mut document).filter_map(|(key, it)| Some((key, it.operation_id.clone()?))).collect()
});

pub(crate) fn operation(parts: &Parts) -> Option<&'static str> {
    let method = if parts.method == Method::HEAD { Method::GET } else { parts.method.clone() };
    OPERATIONS.get(&(parts.extensions.get::<MatchedPath>()?.as_str().into(), method)).map(String::as_str)
}

/// A proxy adds its client's address at the end. What comes before that, the client may have made up.
fn address(parts: &Parts, broker: &Broker) -> Option<IpAddr> {
    let forwarded =
        parts.headers.get_all("x-forwarded-for").iter().next_back().filter(|_| broker.config().behind_proxy);
    let forwarded = forwarded.and_then(|list| list.to_str().ok()?.rsplit(',').next()?.trim().parse().ok());
    forwarded.or(parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip()))
}

/// The session's cookie, unless a token takes its place.
fn cookie(parts: &Parts, broker: &Broker) -> Option<Secret> {
    browser::SESSION.read(&parts.headers, broker).filter(|_| !parts.headers.contains_key(header::AUTHORIZATION))
}

async fn actor(parts: &mut Parts, broker: &Broker) -> Result<Actor> {
    if let Some(cookie) = cookie(parts, broker) {
        let actor = broker.auth().session_cookie(&cookie).await?;
        return browser::check_csrf(parts, actor.session.csrf_token.as_ref()).map(|()| actor);
    }
    match Bearer::from_request_parts(parts, broker).await?.0 {
        Caller::User(actor) => Ok(actor),
        Caller::Agent(_) | Caller::Invite(_) => {
            Err(ApiError::new(Code::Forbidden, "this needs an operator's or a tenant's token"))
        }
    }
}

/// The rule for a request that is not recorded: it only asks what would happen, or renews a lease.
fn unrecorded_rule(operation: &str, rule: Rule, parts: &Parts, fields: &Map<String, Value>) -> Option<Rule> {
    match operation {
        "quote_transfer" | "renew_reservation" => Some(rule),
        "create_reservation" if fields.get("dry_run") == Some(&true.into()) => {
            Some(Rule::In(Scope::Reservations, Role::Viewer))
        }
        "apply_topology"
        | "drain_link"
        | "undrain_link"
        | "change_endpoint"
        | "change_transfer"
        | "change_reservation"
        | "change_schedule"
        | "change_tenant_terms"
        | "set_tenant_terms"
        | "rename_tenant"
        | "remove_tenant"
        | "rename_site"
        | "remove_site"
        | "remove_endpoint"
            if matches!(parts.uri.query(), Some("dry_run=true" | "dry_run=true&force=true")) =>
        {
            Some(rule)
        }
        _ => None,
    }
}

/// The id of what a response says has been made, and why the request was turned down. An error's detail may name a file,
/// so it is given by its code.
async fn outcome(response: Response) -> ([Option<String>; 2], Response) {
    if response.status().is_success() && response.status() != StatusCode::CREATED {
        return ([None, None], response);
    }
    let (parts, body) = response.into_parts();
    let bytes = body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let id = answer.get("id").map(|id| id.as_str().map_or_else(|| id.to_string(), String::from));
    let refusal = answer.get("code").or(answer.pointer("/refusal/detail")).and_then(Value::as_str).map(String::from);
    ([id, refusal], Response::from_parts(parts, bytes.into()))
}

pub(crate) async fn authorize(State(broker): State<Broker>, request: Request, next: Next) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let Some(operation) = operation(&parts) else {
        return Err(ApiError::new(Code::MethodNotAllowed, "this route does not take that method"));
    };
    let rule = policy::rule(operation).ok_or_else(|| ApiError::new(Code::Forbidden, "nobody may do this"))?;
    let mut audited = AuditedRequest {
        action: operation.into(),
        target: parts.uri.path().into(),
        detail: None,
        address: address(&parts, &broker),
    };
    if rule == Rule::Own {
        parts.extensions.insert(audited);
        return Ok(next.run(Request::from_parts(parts, body)).await);
    }
    // The limit comes before the first query, which in a flood is itself a burden.
    let cookie = cookie(&parts, &broker);
    let token = cookie.as_ref().map(Secret::expose).or(bearer_token(&parts)).unwrap_or_default();
    let _permits = match broker.auth().signed_for(token).await {
        Some(account) => Some(concurrency::acquire(account, operation).await?),
        None => None,
    };
    let actor = actor(&mut parts, &broker).await?;
    let rule = policy::for_account(operation, rule, actor.account);
    parts.extensions.insert(actor.clone());
    if parts.method.is_safe() {
        rule.check(&actor)?;
        return Ok(next.run(Request::from_parts(parts, body)).await);
    }

    let RawBody(bytes) = RawBody::from_request(Request::from_parts(parts.clone(), body), &broker).await?;
    let mut fields: Map<String, Value> =
        serde_json::from_slice(crate::extract::without_bom(&bytes)).unwrap_or_default();
    if let Some(rule) = unrecorded_rule(operation, rule, &parts, &fields) {
        rule.check(&actor)?;
        return Ok(next.run(Request::from_parts(parts, Body::from(bytes))).await);
    }
    if parts.uri.query().is_some_and(|query| query.split('&').any(|option| option == "dry_run=true")) {
        fields.insert("dry_run".into(), true.into());
    }
    let sets_password = operation == "change_user" && fields.get("password").is_some_and(|it| !it.is_null());
    // A topology's `sites` are too long to be of use.
    fields.retain(|name, _| operation != "apply_topology" && RECORDED.split_whitespace().any(|known| known == name));
    fields.retain(|name, value| !value.is_null() && (name != "dry_run" || *value == true));
    fields.extend(sets_password.then(|| ("password_reset".into(), true.into())));
    audited.detail = (!fields.is_empty()).then(|| Value::from(fields).to_string());
    let entry = broker.audit().record_request(&actor, &audited).await?;
    let ([made, refusal], response) = outcome(match rule.check(&actor) {
        Ok(()) => next.run(Request::from_parts(parts, Body::from(bytes))).await,
        Err(refusal) => refusal.into_response(),
    })
    .await;
    if let Err(error) =
        broker.audit().record_outcome(entry, response.status().as_u16(), made.as_deref(), refusal.as_deref()).await
    {
        tracing::warn!("the outcome of audit entry {entry} is not recorded: {error}");
    }
    Ok(response)
}
