//! Exit codes.

use spanlease_api_types::{state::State, task::Task, transfer::Transfer};
use spanlease_model::{
    Invalid,
    problem::{Code, Failure},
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
            Code::InvalidRequest
            | Code::TooLarge
            | Code::AlreadyExists
            | Code::InUse
            | Code::IdempotencyMismatch
            | Code::WrongState => Self::BadInput,
            Code::NotFound => Self::NotFound,
            Code::NoCapacity => Self::NoCapacity,
            Code::Unauthenticated | Code::Forbidden => Self::NotAllowed,
            Code::LimitReached | Code::PreconditionFailed | Code::EndpointOffline | Code::Unavailable => Self::TryAgain,
            Code::MethodNotAllowed | Code::Unreachable | Code::NoSpace | Code::StorageError | Code::Internal => {
                Self::Failed
            }
        }
    }
}

impl From<&Transfer> for Exit {
    fn from(transfer: &Transfer) -> Self {
        transfer.error.as_ref().map_or(transfer.state.into(), |error| error.code.into())
    }
}

impl From<&Task> for Exit {
    fn from(task: &Task) -> Self {
        if let Task::Transfer(transfer) = task { transfer.as_ref().into() } else { task.state().into() }
    }
}

impl From<State> for Exit {
    fn from(state: State) -> Self {
        match state {
            State::Partial => Self::Partial,
            State::Refused => Self::NoCapacity,
            State::Cancelled => Self::Cancelled,
            State::Failed => Self::Failed,
            State::Scanning | State::Scheduled | State::Running | State::Paused | State::Succeeded => Self::Done,
        }
    }
}
