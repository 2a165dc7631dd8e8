//! The rules of the controller API, each as calls that show whether it is kept.
//!
//! Each rule has an allocation of its own, which is released afterwards and would soon expire anyway.

use std::time::Duration;

use axum::http::StatusCode;
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{SubsecRound, TimeDelta, Utc};
use futures_util::future::join_all;
use serde::Serialize;
use serde_json::json;
use spanlease_model::{
    Rate, Secret,
    controller::{Allocation, Decision, Steering, Version},
    topology::Hop,
};
use tokio::time::sleep;
use uuid::Uuid;

use super::caller::{Caller, Outcome, briefly};

/// How far the two clocks may differ.
const CLOCK_SLACK: TimeDelta = TimeDelta::seconds(2);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Verdict {
    Passed,
    Failed,
    Skipped,
}

spanlease_model::display_as_json!(Verdict);

#[derive(Serialize)]
pub(super) struct Finding {
    pub(super) rule: &'static str,
    pub(super) verdict: Verdict,
    pub(super) detail: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    Signatures,
    Timestamps,
    UnknownType,
    UnknownRelease,
    Set,
    UnknownFields,
    Repeat,
    Changes,
    Order,
    AtOnce,
    Release,
    Expiry,
}

const LIST: &str = "lists its allocations";
const NOTHING_LEFT: &str = "holds nothing of this check at the end";
/// Those after `Set` need it to have passed.
const RULES: [(Rule, &str); 12] = [
    (Rule::Signatures, "refuses a missing or wrong signature"),
    (Rule::Timestamps, "refuses a call that is over five minutes off"),
    (Rule::UnknownType, "answers an unknown type with 400"),
    (Rule::UnknownRelease, "confirms the release of what it does not hold"),
    (Rule::Set, "confirms an allocation, and lists it as it was set"),
    (Rule::UnknownFields, "ignores fields that it does not know"),
    (Rule::Repeat, "answers a repeated call again"),
    (Rule::Changes, "raises, lowers and renews an allocation"),
    (Rule::Order, "refuses an older version, by epoch and then sequence"),
    (Rule::AtOnce, "keeps the newest of several calls at once"),
    (Rule::Release, "releases, and lets no delayed call undo that"),
    (Rule::Expiry, "drops an allocation at its until"),
];

/// One rule's calls.
struct Trial<'a> {
    caller: &'a Caller,
    first: Allocation,
    lead: TimeDelta,
}

impl Trial<'_> {
    /// `epochs` counts from the first's.
    fn version(&self, (epochs, sequence): (i64, u64), kilobits: u64) -> Allocation {
        let version = Version { epoch: self.first.version.epoch.saturating_add_signed(epochs), sequence };
        Allocation {
            version,
            forward_bps: Rate(kilobits * 1000),
            reverse_bps: Rate(kilobits * 100),
            ..self.first.clone()
        }
    }

    async fn listed(&self) -> Outcome<Option<Allocation>> {
        let mut own = self.caller.list().await?.into_iter().filter(|it| it.id == self.first.id);
        let first = own.next();
        own.next().map_or(Ok(first), |_| Err("it lists one id twice".into()))
    }

    /// `when` says after what.
    async fn lists(&self, expected: Option<&Allocation>, when: &str) -> Outcome<()> {
        // A controller may choose another steering, and need not keep a fraction of a second.
        let fields =
            |it: &Allocation| json!(Allocation { steering: None, until: it.until.trunc_subsecs(0), ..it.clone() });
        let (listed, expected) = match (self.listed().await?, expected) {
            (None, None) => return Ok(()),
            (None, Some(_)) => return Err(format!("{when}, it does not list the allocation")),
            (Some(listed), None) => {
                return Err(format!("{when}, it lists the allocation, at {} bit/s", listed.forward_bps.0));
            }
            (Some(listed), Some(expected)) => (fields(&listed), fields(expected)),
        };
        let wrong = expected.as_object().into_iter().flatten().find(|(name, value)| listed[name] != **value);
        wrong.map_or(Ok(()), |(name, value)| {
            Err(format!("{when}, it lists {name} as {}, and not {value}", briefly(&listed[name])))
        })
    }

    async fn confirms(&self, allocation: &Allocation, what: &str) -> Outcome<()> {
        match self.caller.set(allocation).await? {
            Decision::Refused { reason, .. } => Err(format!("it refused {what}: {}", briefly(reason))),
            Decision::Confirmed { steering: Some(own), .. }
                if own.dscp > 63 || own.source().is_ipv4() != own.destination().is_ipv4() =>
            {
                Err("its steering mixes address families, or has a DSCP above 63".into())
            }
            Decision::Confirmed { .. } => {
                self.lists(Some(allocation).filter(|it| !it.forward_bps.is_zero()), &format!("after confirming {what}"))
                    .await
            }
        }
    }

    async fn refuses(&self, stale: &Allocation, held: Option<&Allocation>, what: &str) -> Outcome<()> {
        match self.caller.set(stale).await? {
            Decision::Confirmed { .. } => Err(format!("it confirmed {what}")),
            Decision::Refused { .. } => self.lists(held, &format!("after refusing {what}")).await,
        }
    }

    /// Each kind of call, with a signature that is made with this secret, so many minutes off, and perhaps for other text.
    async fn rejects(&self, signature: Option<(&Secret, i64, bool)>, what: &str) -> Outcome<()> {
        for call in [json!({"type": "allocation.list"}), self.caller.set_call(&self.first)] {
            let other = json!({"type": "allocation.list", "signed": true});
            let signed = |(secret, minutes, is_other)| {
                (secret, Utc::now() + TimeDelta::minutes(minutes), if is_other { &other } else { &call })
            };
            let (status, _) =
                self.caller.post_signed((&Uuid::new_v4().to_string(), &call), signature.map(signed)).await?;
            if status.is_success() {
                return Err(format!("it answered {status} to an {} {what}", call["type"].as_str().unwrap_or_default()));
            }
        }
        self.lists(None, &format!("after rejecting a call {what}")).await
    }

    async fn run(&self, rule: Rule) -> Outcome<()> {
        let (first, secret) = (&self.first, &self.caller.secret);
        if matches!(rule, Rule::Repeat | Rule::Changes | Rule::Order | Rule::Release) {
            self.confirms(first, "a new allocation").await?;
        }
        match rule {
            Rule::Signatures => {
                let other = Secret::new(format!("whsec_{}", BASE64_STANDARD.encode(rand::random::<[u8; 32]>())));
                self.rejects(None, "with no signature").await?;
                self.rejects(Some((&other, 0, false)), "that is signed with another secret").await?;
                self.rejects(Some((secret, 0, true)), "that was changed after it was signed").await
            }
            Rule::Timestamps => {
                self.rejects(Some((secret, -10, false)), "from ten minutes ago").await?;
                self.rejects(Some((secret, 10, false)), "from ten minutes ahead").await
            }
            Rule::UnknownType => {
                match self.caller.post(&Uuid::new_v4().to_string(), &json!({"type": "check.unknown"})).await? {
                    (StatusCode::BAD_REQUEST, _) => Ok(()),
                    (status, _) => Err(format!("it answered {status}")),
                }
            }
            Rule::UnknownRelease => self.confirms(&self.version((0, 5), 0), "the release").await,
            Rule::Set => {
                self.confirms(first, &format!("1 Mbit/s on link {}, which --link can replace", first.hops[0].link))
                    .await
            }
            Rule::UnknownFields => {
                let mut call = self.caller.set_call(first);
                (call["from_a_later_release"], call["allocation"]["from_a_later_release"]) =
                    (json!(1), json!({"list": [true]}));
                match self.caller.decide(first, &call).await? {
                    Decision::Confirmed { .. } => self.lists(Some(first), "after confirming it").await,
                    Decision::Refused { reason, .. } => Err(format!("it refused: {}", briefly(reason))),
                }
            }
            Rule::Repeat => self.confirms(first, "the same call again").await,
            Rule::Changes => {
                self.confirms(&self.version((0, 6), 2000), "a raise").await?;
                self.confirms(&self.version((0, 7), 500), "a lowering").await?;
                self.confirms(
                    &Allocation { until: first.until + TimeDelta::minutes(1), ..self.version((0, 8), 500) },
                    "a renewal",
                )
                .await
            }
            Rule::Order => {
                self.refuses(&self.version((0, 4), 2000), Some(first), "a lower sequence").await?;
                self.refuses(&self.version((-1, 9), 2000), Some(first), "a lower epoch with a higher sequence").await?;
                self.refuses(&self.version((0, 3), 0), Some(first), "an older release").await?;
                self.confirms(&self.version((1, 1), 500), "a higher epoch with a lower sequence").await
            }
            Rule::AtOnce => {
                let calls = [3, 8, 1, 6, 2, 7, 4, 5].map(|sequence| self.version((0, sequence), 200 * sequence));
                // One that a newer call has overtaken need not be decided.
                join_all(calls.iter().map(|call| self.caller.set(call))).await.swap_remove(1)?;
                self.lists(Some(&calls[1]), "after eight calls at once").await
            }
            Rule::Release => {
                self.confirms(&self.version((0, 7), 0), "a release").await?;
                self.confirms(&self.version((0, 7), 0), "the same release again").await?;
                self.refuses(&self.version((0, 6), 1000), None, "a call from before the release").await
            }
            Rule::Expiry => {
                let until = (Utc::now() + self.lead * 2 + CLOCK_SLACK * 2).trunc_subsecs(0);
                self.confirms(&Allocation { until, ..first.clone() }, "an allocation that ends soon").await?;
                while self.listed().await?.is_some() {
                    if Utc::now() > until + self.lead + CLOCK_SLACK {
                        return Err(format!(
                            "it still lists the allocation {} s after its until",
                            (Utc::now() - until).num_seconds()
                        ));
                    }
                    sleep(Duration::from_millis(200)).await;
                }
                if Utc::now() < until - CLOCK_SLACK {
                    Err("it dropped the allocation before its until".into())
                } else {
                    Ok(())
                }
            }
        }
    }
}

/// Between two addresses that are kept for documentation, so that it matches nobody's packets.
fn allocation(hops: &[Hop], lead: TimeDelta) -> Allocation {
    let (source_address, destination_address) = ([192, 0, 2, 1].into(), [192, 0, 2, 2].into());
    Allocation {
        id: Uuid::now_v7(),
        version: Version { epoch: 2, sequence: 5 },
        tenant_number: 1,
        hops: hops.to_vec(),
        steering: Some(Steering {
            source_address,
            source_port: 4433,
            destination_address,
            destination_port: 4434,
            dscp: 0,
            roce: false,
        }),
        prefixes: None,
        forward_bps: Rate::mbit(1),
        reverse_bps: Rate(100_000),
        until: (Utc::now() + TimeDelta::minutes(2) + lead * 12).trunc_subsecs(0),
    }
}

fn finding(rule: &'static str, outcome: Option<Outcome<()>>) -> Finding {
    let verdict =
        outcome.as_ref().map_or(Verdict::Skipped, |it| if it.is_ok() { Verdict::Passed } else { Verdict::Failed });
    Finding { rule, verdict, detail: outcome.and_then(Result::err) }
}

pub(super) async fn check(caller: &Caller, link: Option<Hop>, lead_time: Duration) -> Vec<Finding> {
    let (listed, lead) = (caller.list().await, TimeDelta::from_std(lead_time).unwrap_or_default());
    let mut findings = vec![finding(LIST, Some(listed.clone().map(drop)))];
    let in_use = listed.iter().flatten().map(|it| it.hops.clone()).find(|hops| !hops.is_empty());
    let hops = link.map(|hop| vec![hop]).or(in_use).unwrap_or_else(|| Vec::from_iter(super::hop("check:a:b")));
    let (mut can_go_on, mut ids) = (listed.is_ok(), Vec::new());
    for (rule, words) in RULES {
        let (trial, mut outcome) = (Trial { caller, first: allocation(&hops, lead), lead }, None);
        if can_go_on {
            outcome = Some(trial.run(rule).await);
            ids.push(trial.first.id);
            if trial.listed().await != Ok(None) {
                let _ = caller.set(&trial.version((2, 100), 0)).await;
            }
        }
        can_go_on &= rule != Rule::Set || outcome == Some(Ok(()));
        findings.push(finding(words, outcome));
    }
    let nothing_left = |all: Vec<Allocation>| match Vec::from_iter(all.iter().filter(|it| ids.contains(&it.id)))[..] {
        [] => Ok(()),
        ref left => Err(format!("it still lists {} of them, such as {}", left.len(), left[0].id)),
    };
    findings.push(finding(
        NOTHING_LEFT,
        if listed.is_ok() { Some(caller.list().await.and_then(nothing_left)) } else { None },
    ));
    findings
}
