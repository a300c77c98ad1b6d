//! Which part of a checkpoint each part of an edited job goes on from.
//!
//! Only a part of the same meaning will do. Among several, the evidence is weighed from the
//! strongest down, and where it leaves a doubt nothing is claimed.

use super::layout::StatefulPart;
use crate::plan::StateIdentity;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum StateSimilarity {
    Meaning,
    Filters,
    Options,
}

#[derive(Clone, Copy)]
enum ClaimEvidence {
    Unedited,
    /// It feeds a sink that the stored part did, and that no other claimant does.
    SameSink(StateSimilarity),
    /// Nobody has claimed the stored part.
    Vacant(StateSimilarity),
}

const EVIDENCE: [ClaimEvidence; 7] = [
    ClaimEvidence::Unedited,
    ClaimEvidence::SameSink(StateSimilarity::Options),
    ClaimEvidence::Vacant(StateSimilarity::Options),
    ClaimEvidence::SameSink(StateSimilarity::Filters),
    ClaimEvidence::Vacant(StateSimilarity::Filters),
    ClaimEvidence::SameSink(StateSimilarity::Meaning),
    ClaimEvidence::Vacant(StateSimilarity::Meaning),
];

fn likeness(a: &StateIdentity, b: &StateIdentity) -> StateSimilarity {
    match (a.filters == b.filters, a.options == b.options) {
        (true, true) => StateSimilarity::Options,
        (true, false) => StateSimilarity::Filters,
        (false, _) => StateSimilarity::Meaning,
    }
}

/// For each of `parts`, the name of the `stored` one that it claims, of those that it `fits`.
/// Several claim the same where queries have ceased to share it.
pub(super) fn claims<'a>(
    parts: &[StatefulPart],
    stored: &[(&'a str, &StateIdentity)],
    fits: impl Fn(&StatefulPart, &str) -> bool,
) -> Vec<Option<&'a str>> {
    let mut claims = vec![None; parts.len()];
    let pairs = (0..parts.len()).flat_map(|new| stored.iter().map(move |&(name, old)| (new, name, old)));
    let kin: Vec<_> = pairs.filter(|(new, _, old)| parts[*new].identity.meaning == old.meaning).collect();
    for evidence in EVIDENCE {
        let holds = |&(index, name, old): &(usize, &str, &StateIdentity)| {
            let new = &parts[index].identity;
            let claimants = || parts.iter().zip(&claims).filter(|(_, claim)| **claim == Some(name));
            let is_unfed = |sink| claimants().all(|(part, _)| !part.identity.sinks.contains(sink));
            let is_alone = || kin.iter().filter(|(.., other)| other.meaning == old.meaning).count() == 1;
            let holds = match evidence {
                ClaimEvidence::Unedited => parts[index].name == name && new == old,
                ClaimEvidence::SameSink(least) => {
                    likeness(new, old) >= least && new.sinks.intersection(&old.sinks).any(is_unfed)
                }
                ClaimEvidence::Vacant(least) => {
                    likeness(new, old) >= least
                        && claimants().next().is_none()
                        && (least == StateSimilarity::Options || is_alone())
                }
            };
            holds && claims[index].is_none() && fits(&parts[index], name)
        };
        let bids: Vec<_> = kin.iter().copied().filter(holds).collect();
        for &(index, name, old) in &bids {
            let new = &parts[index].identity;
            let contests = |&(rival, wanted, _): &(usize, &str, _)| match (rival == index, wanted == name) {
                (true, same) => !same,
                (false, same) => {
                    same && likeness(new, old) < StateSimilarity::Options
                        && !new.sinks.is_disjoint(&parts[rival].identity.sinks)
                }
            };
            if !bids.iter().any(contests) {
                claims[index] = Some(name);
            }
        }
    }
    claims
}
