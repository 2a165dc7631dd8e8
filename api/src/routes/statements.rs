use axum::{Json, extract::State};
use spanlease_api_types::usage::{Month, Statement, StatementLine};
use spanlease_broker::Broker;
use spanlease_model::Page;

use super::Reply;
use crate::extract::{Account, Id, Options, PageOptions, Signed};

/// Show a month's statement
#[utoipa::path(get, path = "/v1/statements/{month}", tag = "usage", params(("month" = Month, Path), Account), responses((status = 200, description = "The statement", body = Statement)))]
pub(super) async fn get_statement(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Id(month): Id<Month>,
    Options(account): Options<Account>,
) -> Reply<Statement> {
    Ok(Json(broker.statement(user, account.tenant.as_ref(), month).await?))
}

/// List a statement's lines
///
/// One for each task, oldest first.
#[utoipa::path(get, path = "/v1/statements/{month}/lines", tag = "usage", params(("month" = Month, Path), Account, PageOptions), responses((status = 200, description = "A page", body = Page<StatementLine>)))]
pub(super) async fn list_statement_lines(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Id(month): Id<Month>,
    Options(account): Options<Account>,
    Options(page): Options<PageOptions>,
) -> Reply<Page<StatementLine>> {
    Ok(Json(broker.statement_lines(user, account.tenant.as_ref(), month, page.paging()?).await?))
}
