//! The OpenAPI document: what the handlers declare, and what holds for all of them.

use axum::http::Method;
use serde_json::json;
use spanlease_api_types::{event::Event, webhook::WebhookCall};
use spanlease_model::{
    controller::{ControllerCall, Decision, Holdings},
    problem::Problem,
};
use utoipa::{
    OpenApi,
    openapi::{
        self, ContentBuilder, HttpMethod, ObjectBuilder, OneOfBuilder, PathItem, PathsBuilder, Ref, Required, Response,
        ResponseBuilder, Type,
        path::{Operation, OperationBuilder, ParameterBuilder, ParameterIn},
        request_body::RequestBodyBuilder,
        security::{HttpAuthScheme, HttpBuilder, SecurityRequirement, SecurityScheme},
    },
};

use crate::{policy, routes, schemas};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Spanlease",
        description = "WAN bandwidth on demand. Rates are IP-level bit/s, sizes are bytes, and times are RFC 3339. \
            Another tenant's id answers 404. Clients should ignore fields and enum values that they do not know.",
    ),
    security(("bearer" = [])),
    tags(
        (name = "transfers", description = "Copy a dataset by a deadline"),
        (name = "schedules", description = "Copy it again and again"),
        (name = "reservations", description = "Hold a rate for a window, and carry live traffic on it"),
        (name = "tasks", description = "Any of those three"),
        (name = "endpoints", description = "A tenant's places, their files and their agents"),
        (name = "checkups", description = "Probe the paths between two endpoints"),
        (name = "usage", description = "Monthly statements"),
        (name = "webhooks", description = "Have events posted to you"),
        (name = "access", description = "Users, tokens, keys and the audit log"),
        (name = "sessions", description = "Signing a browser in"),
        (name = "topology", description = "The WAN and its links, for operators"),
        (name = "tenants", description = "Tenants and their terms"),
        (name = "tariffs", description = "Prices"),
        (name = "controllers", description = "What raises bandwidth in the network"),
        (name = "agents", description = "What agents call"),
    ),
    components(schemas(Problem, Event, ControllerCall, Decision, Holdings, WebhookCall)),
)]
struct Base;

/// The call that the broker makes, and that a controller serves.
fn controller_call() -> PathItem {
    let headers = [
        ("webhook-id", "Names the message. A repeated `allocation.set` keeps it, and must be answered again."),
        ("webhook-timestamp", "Seconds since 1970. Refuse one that is more than five minutes off."),
        (
            "webhook-signature",
            "`v1,` and the base64 HMAC-SHA256 of `ID.TIMESTAMP.BODY`, keyed with the decoded secret.",
        ),
    ];
    let headers = headers.map(|(name, description)| {
        ParameterBuilder::new()
            .name(name)
            .parameter_in(ParameterIn::Header)
            .required(Required::True)
            .description(Some(description))
            .schema(Some(ObjectBuilder::new().schema_type(Type::String)))
            .build()
    });
    let call = ContentBuilder::new().schema(Some(Ref::from_schema_name("ControllerCall"))).build();
    let answers = OneOfBuilder::new().item(Ref::from_schema_name("Decision")).item(Ref::from_schema_name("Holdings"));
    let answered = ResponseBuilder::new()
        .description("A `Decision` for `allocation.set`, or `Holdings` for `allocation.list`")
        .content("application/json", ContentBuilder::new().schema(Some(answers)).build());
    let operation = OperationBuilder::new()
        .operation_id(Some("controller_call"))
        .tag("controllers")
        .summary(Some("Set an allocation, or list them all (served by controllers)"))
        .description(Some(
            "The broker posts this to a controller's registered URL, signed as Standard Webhooks specifies. \
             `allocation.set` holds the whole wanted state, and rates of 0 release it. Refuse an (`epoch`, `sequence`) \
             below the last one seen for that `id`, after a release too. Answer within 10 s, in at most 16 MiB.",
        ))
        .securities(Some(Vec::<SecurityRequirement>::new()))
        .parameters(Some(headers))
        .request_body(Some(
            RequestBodyBuilder::new().required(Some(Required::True)).content("application/json", call).build(),
        ))
        .response("200", answered)
        .response(
            "202",
            Response::new("For `allocation.set` only: `allocation.decided` will be posted to `callback_url`"),
        )
        .response("default", Response::new("The outcome is unknown, and the call is repeated"));
    PathItem::new(HttpMethod::Post, operation)
}

/// Each with its route and method.
pub(crate) fn operations(spec: &mut openapi::OpenApi) -> impl Iterator<Item = ((String, Method), &mut Operation)> {
    spec.paths.paths.iter_mut().flat_map(|(route, item)| {
        let methods = [Method::GET, Method::PUT, Method::POST, Method::PATCH, Method::DELETE];
        let served =
            methods.into_iter().zip([&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete]);
        served.filter_map(move |(method, operation)| Some(((route.clone(), method), operation.as_mut()?)))
    })
}

pub fn openapi() -> openapi::OpenApi {
    let mut spec = Base::openapi().merge_from(routes::all().into_openapi());
    spec.webhooks = Some(PathsBuilder::new().path("controller_call", controller_call()).build());
    let bearer = HttpBuilder::new().scheme(HttpAuthScheme::Bearer).bearer_format("JWT").build();
    spec.components.get_or_insert_default().add_security_scheme("bearer", SecurityScheme::Http(bearer));

    let problem = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let problem = ResponseBuilder::new()
        .description("An error, with a stable `code`")
        .content("application/problem+json", problem)
        .build();
    let key = ParameterBuilder::new()
        .name("Idempotency-Key")
        .parameter_in(ParameterIn::Header)
        .description(Some(
            "For 24 hours, a repeat of this request with this key creates nothing and returns the first one's result.",
        ))
        .schema(Some(
            ObjectBuilder::new()
                .schema_type(Type::String)
                .min_length(Some(1))
                .max_length(Some(255))
                .examples([json!("nightly-2027-01-01")]),
        ))
        .build();
    let mut strict_bodies = Vec::new();
    for (_, operation) in operations(&mut spec) {
        // An agent or a controller may be of a later release than the broker.
        if !matches!(operation.operation_id.as_deref(), Some("enrol_agent" | "controller_callback")) {
            strict_bodies.push(json!(operation.request_body));
        }
        if operation.responses.responses.contains_key("201") {
            operation.parameters.get_or_insert_default().push(key.clone().into());
        }
        operation.responses.responses.insert("default".into(), problem.clone().into());
        let id = operation.operation_id.as_deref().unwrap_or_default();
        let rule = policy::rule(id).unwrap_or_else(|| panic!("the operation {id} needs a rule in policy.rs"));
        if let Some(need) = rule.describe() {
            let about = operation.description.take().map(|about| about + "\n\n").unwrap_or_default();
            operation.description = Some(format!("{about}It needs {need}."));
        }
    }
    let components = spec.components.get_or_insert_default();
    schemas::close_objects(components, &json!(strict_bodies));
    schemas::name_variants(components);
    spec
}
