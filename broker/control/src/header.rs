//! Whose a task is, and between which endpoints it runs.

use spanlease_api_types::{sharing::Permission, transfer::Place};
use spanlease_model::{
    EndpointRef, Name, RootedPath, Time,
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
    /// Only a transfer or a schedule has any of these, or of the relays that it names.
    pub other_destinations: Vec<End>,
    pub via: Vec<End>,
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
        Self {
            id,
            tenant,
            by_operator,
            created_at: now,
            source,
            destination,
            other_destinations: Vec::new(),
            via: Vec::new(),
            labels: Labels::new(),
        }
    }

    /// The same task's, with another id and just these two ends.
    pub(crate) fn part(&self, id: Uuid, ends: [&End; 2], now: Time) -> Self {
        Self::new(id, self.tenant.clone(), self.by_operator, ends.map(End::clone), now)
    }

    pub fn destinations(&self) -> impl Iterator<Item = &End> + Clone {
        [&self.destination].into_iter().chain(&self.other_destinations)
    }

    pub(crate) fn destinations_mut(&mut self) -> impl Iterator<Item = &mut End> {
        [&mut self.destination].into_iter().chain(&mut self.other_destinations)
    }

    /// The source's, and then the destinations'.
    pub fn endpoint_names(&self) -> Vec<Name> {
        [&self.source].into_iter().chain(self.destinations()).map(|end| end.name.clone()).collect()
    }

    /// The source, the destinations, and the relays that it names.
    pub fn all_ends(&self) -> impl Iterator<Item = &End> {
        [&self.source].into_iter().chain(self.destinations()).chain(&self.via)
    }

    pub(crate) fn rename(&mut self, renaming: &Renaming) {
        self.tenant.rename(renaming);
        let ends = [&mut self.source, &mut self.destination]
            .into_iter()
            .chain(&mut self.other_destinations)
            .chain(&mut self.via);
        ends.for_each(|end| end.rename(renaming));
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
    /// One of its task's tenant's own.
    pub fn own(endpoint: Uuid, name: Name, site: Name) -> Self {
        Self { endpoint, name, site, host: None, allowed: Permission::default() }
    }

    pub(crate) fn rename(&mut self, renaming: &Renaming) {
        match renaming {
            Renaming::Tenant { old, new } if self.host.as_ref() == Some(old) => self.host = Some(new.clone()),
            Renaming::Site { old, new } if self.site == *old => self.site = new.clone(),
            Renaming::Endpoint { id, name, site } if self.endpoint == *id => {
                (self.name, self.site) = (name.clone(), site.clone())
            }
            _ => {}
        }
    }

    /// As its task's tenant names it.
    pub(crate) fn reference(&self) -> EndpointRef {
        EndpointRef { tenant: self.host.clone(), name: self.name.clone() }
    }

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
