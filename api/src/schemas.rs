//! What the derived schemas do not say by themselves.

use serde_json::{Value, json};
use utoipa::openapi::{Components, Ref, RefOr, Schema, schema::AdditionalProperties};

fn names_in(document: &Value) -> Vec<String> {
    let text = document.to_string();
    text.split("#/components/schemas/").skip(1).filter_map(|rest| rest.split('"').next()).map(String::from).collect()
}

fn close(schema: &mut RefOr<Schema>) {
    match schema {
        RefOr::T(Schema::Object(object)) if !object.properties.is_empty() => {
            object.additional_properties = Some(Box::new(AdditionalProperties::FreeForm(false)));
        }
        RefOr::T(Schema::OneOf(choice)) => choice.items.iter_mut().for_each(close),
        _ => {}
    }
}

/// Says of every object in these request bodies that an unknown field is refused.
pub(crate) fn close_objects(components: &mut Components, bodies: &Value) {
    let (mut waiting, mut done) = (names_in(bodies), Vec::new());
    while let Some(name) = waiting.pop() {
        if let Some(schema) = components.schemas.get_mut(&name).filter(|_| !done.contains(&name)) {
            close(schema);
            waiting.extend(names_in(&json!(schema)));
            done.push(name);
        }
    }
}

/// `AllocationDecided`, for a variant whose last part holds only the tag `allocation.decided`.
fn tag_of(variant: &Value) -> Option<String> {
    let tag = variant["allOf"].as_array()?.last()?["properties"].as_object()?.values().next()?["enum"][0].as_str()?;
    tag.split(['.', '_']).map(|word| Some(word.get(..1)?.to_uppercase() + word.get(1..)?)).collect()
}

/// Gives a name to each variant that is made of several parts. Some generators of clients cannot do without.
pub(crate) fn name_variants(components: &mut Components) {
    let mut named = Vec::new();
    for (name, schema) in &mut components.schemas {
        let RefOr::T(Schema::OneOf(choice)) = schema else { continue };
        for variant in &mut choice.items {
            let Some(tag) = tag_of(&json!(variant)) else { continue };
            let own = format!("{tag}{name}");
            let parts = std::mem::replace(variant, Ref::from_schema_name(own.clone()).into());
            named.push((own, parts));
        }
    }
    components.schemas.extend(named);
}
