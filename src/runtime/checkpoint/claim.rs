//! Matches each stateful part of an edited job to the stored part whose state it takes over.
//!
//! A part can claim only a stored part with the same `meaning` in its [`StateIdentity`]. If there are
//! several, the kinds of evidence in [`EVIDENCE`] are tried from the strongest down. If the evidence is
//! ambiguous, the part claims nothing.

use super::layout::StatefulPart;
use crate::plan::StateIdentity;

/// How much two parts have in common: only their meaning, also their filters, or also their options.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum StateSimilarity {
    Meaning,
    Filters,
    Options,
}

#[derive(Clone, Copy)]
enum ClaimEvidence {
    Unedited,
    /// The part feeds a sink that the stored part fed, and that no other claimant feeds.
    SameSink(StateSimilarity),
    /// No other part has claimed the stored part.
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

fn similarity(a: &StateIdentity, b: &StateIdentity) -> StateSimilarity {
    match (a.filters == b.filters, a.options == b.options) {
        (true, true) => StateSimilarity::Options,
        (true, false) => StateSimilarity::Filters,
        (false, _) => StateSimilarity::Meaning,
    }
}

/// For each of `parts`, returns the name of the `stored` part that it claims, among those that it `fits`.
/// Several parts claim the same one if queries that once shared it no longer do.
pub(super) fn claims<'a>(
    parts: &[StatefulPart],
    stored: &[(&'a str, &StateIdentity)],
    fits: impl Fn(&StatefulPart, &str) -> bool,
) -> Vec<Option<&'a str>> {
    let mut claims = vec![None; parts.len()];
    let pairs = (0..parts.len()).flat_map(|new| stored.iter().map(move |&(name, old)| (new, name, old)));
    let candidates: Vec<_> =
        pairs.filter(|(new, _, old)| parts[*new].identity.meaning == old.meaning).collect();
    // Equal parts differ only in their names, which an alias or a release can change. They then pair in
    // order.
    let is_renamed = |index: usize, name: &str, identity: &StateIdentity| {
        let new = (0..parts.len()).filter(|&new| {
            parts[new].identity == *identity && stored.iter().all(|old| old.0 != parts[new].name)
        });
        let old = stored.iter().filter(|old| old.1 == identity && parts.iter().all(|new| new.name != old.0));
        new.zip(old).any(|(new, old)| new == index && old.0 == name)
    };
    for evidence in EVIDENCE {
        let holds = |&(index, name, old): &(usize, &str, &StateIdentity)| {
            let new = &parts[index].identity;
            let claimants = || parts.iter().zip(&claims).filter(|(_, claim)| **claim == Some(name));
            let is_unfed = |sink| claimants().all(|(part, _)| !part.identity.sinks.contains(sink));
            let is_alone =
                || candidates.iter().filter(|(.., other)| other.meaning == old.meaning).count() == 1;
            let holds = match evidence {
                ClaimEvidence::Unedited => {
                    new == old && (parts[index].name == name || is_renamed(index, name, old))
                }
                ClaimEvidence::SameSink(least) => {
                    similarity(new, old) >= least && new.sinks.intersection(&old.sinks).any(is_unfed)
                }
                ClaimEvidence::Vacant(least) => {
                    similarity(new, old) >= least
                        && claimants().next().is_none()
                        && (least == StateSimilarity::Options || is_alone())
                }
            };
            holds && claims[index].is_none() && fits(&parts[index], name)
        };
        let bids: Vec<_> = candidates.iter().copied().filter(holds).collect();
        for &(index, name, old) in &bids {
            let new = &parts[index].identity;
            let contests = |&(rival, wanted, _): &(usize, &str, _)| match (rival == index, wanted == name) {
                (true, same) => !same,
                (false, same) => {
                    same && similarity(new, old) < StateSimilarity::Options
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
