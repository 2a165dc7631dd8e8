//! Whose a task is, and between which endpoints it runs.

use spanlease_api_types::{sharing::Permission, transfer::Place};
use spanlease_model::{
    Name, RootedPath, Time,
    labels::Labels,
    problem::{Code, Failure},
};
use spanlease_planner::Owner;
use uuid::Uuid;

use crate::stored::stored_struct;

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub id: Uuid,
    pub tenant: TenantRef,
    pub by_operator: bool,
    pub created_at: Time,
    pub source: End,
    pub destination: End,
    /// A leg has none, since they are its reservation's.
    pub labels: Labels,
}

/// A new name for something that records name, or a new site for an endpoint.
#[derive(Clone, Debug)]
pub enum Renaming {
    Tenant { old: Name, new: Name },
    Site { old: Name, new: Name },
    Endpoint { id: Uuid, name: Name, site: Name },
}

impl TenantRef {
    pub(crate) fn rename(&mut self, renaming: &Renaming) {
        if let Renaming::Tenant { old, new } = renaming
            && self.name == *old
        {
            self.name = new.clone();
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TenantRef {
    pub id: Uuid,
    pub name: Name,
    pub number: u32,
}

/// A task's source or destination.
#[derive(Clone, Debug, PartialEq)]
pub struct End {
    pub endpoint: Uuid,
    pub name: Name,
    pub site: Name,
    /// The endpoint's tenant, if that is not the task's.
    pub host: Option<Name>,
    /// What that tenant allows at the task's path.
    pub allowed: Permission,
}

stored_struct!(TenantRef as Tenant { id, name, number });
stored_struct!(End as End { endpoint, name, site, host, allowed });

impl Header {
    pub fn new(id: Uuid, tenant: TenantRef, by_operator: bool, [source, destination]: [End; 2], now: Time) -> Self {
        Self { id, tenant, by_operator, created_at: now, source, destination, labels: Labels::new() }
    }

    pub(crate) fn rename(&mut self, renaming: &Renaming) {
        self.tenant.rename(renaming);
        for end in [&mut self.source, &mut self.destination] {
            match renaming {
                Renaming::Tenant { old, new } if end.host.as_ref() == Some(old) => end.host = Some(new.clone()),
                Renaming::Site { old, new } if end.site == *old => end.site = new.clone(),
                Renaming::Endpoint { id, name, site } if end.endpoint == *id => {
                    (end.name, end.site) = (name.clone(), site.clone())
                }
                _ => {}
            }
        }
    }

    /// By side: 0 is the source, and 1 the destination.
    pub fn ends(&self) -> [&End; 2] {
        [&self.source, &self.destination]
    }

    pub(crate) fn owner(&self) -> Owner {
        Owner { tenant: self.tenant.id, source: self.source.endpoint, destination: self.destination.endpoint }
    }

    pub(crate) fn label(&self) -> String {
        format!("{} - {}", self.source.name, self.destination.name)
    }
}

impl End {
    pub(crate) fn place(&self, path: Option<RootedPath>) -> Place {
        Place { tenant: self.host.clone(), endpoint: self.name.clone(), path }
    }

    /// Refuses a mirror into an inbox whose host does not allow deletion.
    pub fn check_deletion(&self, deletes: bool) -> Result<(), Failure> {
        let Some(host) = self.host.as_ref().filter(|_| deletes && self.allowed < Permission::Delete) else {
            return Ok(());
        };
        let cause =
            format!("{host} does not allow deletion in this inbox; it can, with `spanlease inbox set --allow delete`");
        Err(Failure::new(Code::Forbidden, cause))
    }
}
