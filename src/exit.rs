//! Exit codes.

use spanlease_model::{
    Invalid,
    problem::{Code, Failure},
    transfer::{State, Transfer},
};

pub(crate) const HELP: &str = "Exit codes: 0 done, 1 failed, 2 usage or bad input, 3 not found, 4 not allowed, 5 try again, \
    6 partly done, 7 no capacity, 8 wait timed out, 9 cancelled.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    Failed = 1,
    BadInput = 2,
    NotFound = 3,
    NotAllowed = 4,
    TryAgain = 5,
    Partial = 6,
    NoCapacity = 7,
    TimedOut = 8,
    Cancelled = 9,
}

/// The code of the first cause that has one.
pub(crate) fn code_of(error: &anyhow::Error) -> Code {
    let code = |cause: &(dyn std::error::Error + 'static)| {
        cause
            .downcast_ref::<Failure>()
            .map(|failure| failure.code)
            .or(cause.is::<Invalid>().then_some(Code::InvalidRequest))
    };
    error.chain().find_map(code).unwrap_or(Code::Internal)
}

impl From<Code> for Exit {
    fn from(code: Code) -> Self {
        match code {
            Code::InvalidRequest | Code::TooLarge | Code::AlreadyExists | Code::InUse | Code::IdempotencyMismatch => {
                Self::BadInput
            }
            Code::NotFound => Self::NotFound,
            Code::Unauthenticated | Code::Forbidden => Self::NotAllowed,
            Code::LimitReached | Code::EndpointOffline | Code::Unavailable => Self::TryAgain,
            Code::MethodNotAllowed | Code::Unreachable | Code::NoSpace | Code::StorageError | Code::Internal => {
                Self::Failed
            }
        }
    }
}

impl From<&Transfer> for Exit {
    fn from(transfer: &Transfer) -> Self {
        match transfer.state {
            State::Partial => Self::Partial,
            State::Refused => Self::NoCapacity,
            State::Cancelled => Self::Cancelled,
            State::Failed => transfer.error.as_ref().map_or(Self::Failed, |error| error.code.into()),
            State::Scanning | State::Scheduled | State::Running | State::Paused | State::Succeeded => Self::Done,
        }
    }
}
