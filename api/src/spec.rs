//! The OpenAPI document: what the handlers declare, and what holds for all of them.

use serde_json::json;
use spanlease_model::{
    controller::{ControllerCall, Decision, Holdings},
    problem::Problem,
    transfer::Event,
};
use utoipa::{
    OpenApi,
    openapi::{
        self, ContentBuilder, ObjectBuilder, Ref, ResponseBuilder, Type,
        path::{ParameterBuilder, ParameterIn},
        security::{HttpAuthScheme, HttpBuilder, SecurityScheme},
    },
};

use crate::routes;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Spanlease",
        description = "WAN bandwidth on demand. Rates are IP-level bit/s, sizes are bytes, and times are RFC 3339. \
            Another tenant's id answers 404. Clients should ignore fields and enum values that they do not know.",
    ),
    security(("bearer" = [])),
    components(schemas(Problem, Event, ControllerCall, Decision, Holdings)),
)]
struct Base;

pub fn openapi() -> openapi::OpenApi {
    let mut spec = Base::openapi().merge_from(routes::all().into_openapi());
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
    for item in spec.paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.put, &mut item.post, &mut item.delete].into_iter().flatten() {
            if operation.responses.responses.contains_key("201") {
                operation.parameters.get_or_insert_default().push(key.clone().into());
            }
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
    spec
}
