//! Bounds what an agent sends, and makes its text safe to store and to show.

use spanlease_api_types::service::MAX_SERVICES;
use spanlease_model::{
    allow_net::MAX_ALLOWED_NETS, excerpt, gateway::Hello, problem::Failure, progress::MAX_LISTED_PROBLEMS,
};
use spanlease_protocol::message::{GrantStatus, Report, Stage};

const MAX_ADDRESSES: usize = 16;
const MAX_PATHS: usize = 16;
const MAX_WARNINGS: usize = 8;
const MAX_TEXT: usize = 8192;

fn sanitize(text: &mut String) {
    *text = excerpt(&*text, MAX_TEXT);
}

pub(super) fn hello(mut hello: Hello) -> Hello {
    hello.addresses.truncate(MAX_ADDRESSES);
    hello.allowed_nets.truncate(MAX_ALLOWED_NETS);
    hello.cannot_route.iter_mut().chain(&mut hello.cannot_route_packets).chain([&mut hello.release]).for_each(sanitize);
    hello
}

pub(super) fn status(status: GrantStatus) -> GrantStatus {
    match status {
        GrantStatus::Report(it) => GrantStatus::Report(report(*it).into()),
        GrantStatus::GrantRefused { grant, mut reason } => {
            sanitize(&mut reason);
            GrantStatus::GrantRefused { grant, reason }
        }
        stopped @ GrantStatus::Stopped { .. } => stopped,
    }
}

fn report(mut report: Report) -> Report {
    report.busy_ports.truncate(MAX_PATHS);
    report.paths.truncate(MAX_PATHS);
    report.paths.sort_by_key(|path| path.allocation);
    report.paths.dedup_by_key(|path| path.allocation);
    for path in &mut report.paths {
        path.health.loss = (path.health.loss.clamp(0.0, 1.0) * 1e4).round() / 1e4;
        path.health.transport_note.iter_mut().chain(&mut path.health.tcp_note).for_each(sanitize);
    }
    report.stats.problems.truncate(MAX_LISTED_PROBLEMS);
    for problem in &mut report.stats.problems {
        sanitize(&mut problem.path);
        sanitize(&mut problem.reason);
    }
    report.services.truncate(MAX_SERVICES);
    for service in &mut report.services {
        service.error = service.error.take().map(|error| Failure::new(error.code, error.detail));
        service.error.iter_mut().map(|error| &mut error.detail).chain(&mut service.trouble).for_each(sanitize);
        // It is printed as it is.
        let pem = |c: char| c.is_ascii_alphanumeric() || "+/=- \n".contains(c);
        service.certificate.take_if(|text| text.len() > 2048 || !text.chars().all(pem));
    }
    let stats = &mut report.stats;
    stats.blocked.iter_mut().chain(&mut stats.listing_digest).chain(&mut stats.not_kept).for_each(sanitize);
    stats.warnings.truncate(MAX_WARNINGS);
    stats.warnings.iter_mut().for_each(sanitize);
    match &mut report.stage {
        Stage::Interrupted(reason) => sanitize(reason),
        Stage::Failed(failure) => {
            failure.field = None;
            sanitize(&mut failure.detail);
        }
        Stage::Scanning | Stage::Scanned | Stage::Stored | Stage::Unshared | Stage::Finished => {}
    }
    report
}
