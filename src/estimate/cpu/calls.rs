//! Who calls whom, from the code and its counts.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::CpuModel;
use super::counts::Counts;
use super::job::JobModel;
use super::noise::{JobSum, Tally, whole};
use crate::estimate::Estimate;
use crate::profile::{Flow, Function, FunctionId, Profile, Site};
use crate::units::Address;

/// The calls from one instruction to one function, in one run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub site: Site,
    pub callee: FunctionId,
    /// Known for direct calls, also through the PLT or the GOT.
    pub count: Option<u64>,
    /// The time in the callee and its own callees. Known where stacks were sampled.
    pub time_ns: Option<Estimate>,
}

/// A module's key, and an address in it.
type Place<'p> = (&'p str, Address);

/// Finds the functions that calls lead to.
pub(crate) struct Targets<'p> {
    profile: &'p Profile,
    by_entry: FxHashMap<Place<'p>, FunctionId>,
    /// For each PLT stub, the function of its name, where just one can be meant.
    stubs: FxHashMap<FunctionId, Option<FunctionId>>,
}

impl<'p> Targets<'p> {
    pub(crate) fn among(profile: &'p Profile, counts: &Counts, ids: FxHashSet<FunctionId>) -> Self {
        let known = ids
            .iter()
            .filter_map(|id| Some((*id, profile.functions.get(id)?)));
        let known = Vec::from_iter(known);
        let functions = || known.iter().copied();
        let imports = functions().filter_map(|(_, it)| it.symbol.as_ref()?.strip_suffix("@plt"));
        let mut by_symbol = FxHashMap::from_iter(imports.map(|it| (it, Vec::new())));
        for (id, function) in functions() {
            if let Some(named) = function
                .symbol
                .as_deref()
                .and_then(|it| by_symbol.get_mut(it))
            {
                named.push(id);
            }
        }
        let stubs = functions().filter_map(|(id, stub)| {
            let named = by_symbol.get(stub.symbol.as_ref()?.strip_suffix("@plt")?);
            // An `IFUNC` has the name too, but runs only once, to pick the real function.
            let ran_enough = |&it: &FunctionId| counts.entries(it) >= counts.entries(id);
            let mut possible = named.into_iter().flatten().copied().filter(ran_enough);
            Some((id, possible.next().filter(|_| possible.next().is_none())))
        });
        let entry =
            |(id, function): (_, &'p Function)| ((&*function.module.key, function.entry), id);
        Targets {
            profile,
            by_entry: functions().map(entry).collect(),
            stubs: stubs.collect(),
        }
    }

    /// The function itself, or for a PLT stub the one that it leads to, if its name tells.
    pub(crate) fn behind_stub(&self, id: FunctionId) -> Option<FunctionId> {
        self.stubs.get(&id).copied().unwrap_or(Some(id))
    }

    /// The function that starts at an address of the caller's module.
    pub(crate) fn at(&self, caller: &Function, address: Address) -> Option<FunctionId> {
        self.by_entry.get(&(&*caller.module.key, address)).copied()
    }

    /// The function that an instruction calls directly.
    pub(crate) fn called_from(&self, site: Site) -> Option<FunctionId> {
        let caller = self.profile.functions.get(&site.function)?;
        match caller.instruction(site.address)?.flow {
            Flow::Call(target) => self.at(caller, target?),
            _ => None,
        }
    }

    /// Each function's direct calls and tail calls that ran, with how often.
    pub(crate) fn arrivals(&self, counts: &Counts) -> FxHashMap<FunctionId, Vec<(Site, f64)>> {
        let transfers = self.transfers(counts).into_iter();
        let entering = |(place, sites)| Some((*self.by_entry.get(&place)?, sites));
        transfers.filter_map(entering).collect()
    }

    /// The direct calls and jumps that left a function, with how often, by where they went.
    fn transfers(&self, counts: &Counts) -> FxHashMap<Place<'p>, Vec<(Site, f64)>> {
        let mut transfers = FxHashMap::<_, Vec<_>>::default();
        for (id, counted) in counts.iter() {
            let caller = &self.profile.functions[&id];
            let end = caller.instructions.last().map_or(Address(0), |it| it.end());
            for (index, instruction) in caller.instructions.iter().enumerate() {
                let target = match instruction.flow {
                    Flow::Call(Some(target)) => target,
                    Flow::Jump(to) | Flow::Branch(to) if !(caller.entry..end).contains(&to) => to,
                    _ => continue,
                };
                if let Some(times) = counted.transfers(index).filter(|&times| times > 0.0) {
                    let sites = transfers.entry((&*caller.module.key, target)).or_default();
                    sites.push((id.at(instruction.address), times));
                }
            }
        }
        let in_order = |all: &mut Vec<(Site, f64)>| all.sort_by_key(|&(site, _)| site);
        transfers.values_mut().for_each(in_order);
        transfers
    }
}

impl CpuModel<'_> {
    /// Every call that was counted or was on a sampled stack, sorted by its site.
    pub fn calls(&self) -> Vec<Call> {
        let mut calls = BTreeMap::<_, (Option<f64>, JobSum)>::new();
        for job in &self.jobs {
            let counted = job.counted_calls();
            let timed = sampled(job);
            let only_timed = timed.keys().filter(|key| !counted.contains_key(key));
            for key in counted.keys().chain(only_timed) {
                let (count, time) = calls.entry(*key).or_insert((Some(0.0), JobSum::default()));
                *count = count.zip(counted.get(key)).map(|(sum, more)| sum + more);
                let tally = timed.get(key).cloned().unwrap_or_default();
                time.add(whole(&job.nanoseconds, &tally).filter(|_| job.tallies.has_stacks));
            }
        }
        let call = |((site, callee), (count, time)): (_, (Option<f64>, JobSum))| Call {
            site,
            callee,
            count: count.map(|count| count.round() as u64),
            time_ns: time.estimate(),
        };
        calls.into_iter().map(call).collect()
    }
}

/// How often each site called each function.
///
/// A PLT stub or a GOT slot always leads to the same function. Where no name tells which, as for
/// `memcpy`, it is the one that stacks show beneath it and that has enough calls unaccounted for.
pub fn counted(job: &JobModel) -> FxHashMap<(Site, FunctionId), f64> {
    let targets = &job.targets;
    let known = |place: &Place| targets.behind_stub(*targets.by_entry.get(place)?);
    let transfers = BTreeMap::from_iter(targets.transfers(&job.counts)).into_iter();
    let (direct, linked): (Vec<_>, Vec<_>) = transfers.partition(|it| known(&it.0).is_some());
    let (sampled, mut beneath) = (sampled(job), FxHashMap::<Site, Vec<_>>::default());
    for (&(site, callee), tally) in &sampled {
        let callees = beneath.entry(site).or_default();
        callees.push((tally.samples, callee));
    }
    let (mut calls, mut explained) = (FxHashMap::default(), FxHashMap::<_, f64>::default());
    for (place, sites) in direct.into_iter().chain(linked) {
        let times: f64 = sites.iter().map(|&(_, times)| times).sum();
        let has_room = |id: &FunctionId| {
            let entries = job.counts.entries(*id);
            !targets.stubs.contains_key(id) && entries - explained.get(id).unwrap_or(&0.0) >= times
        };
        let seen = sites
            .iter()
            .filter_map(|(site, _)| beneath.get(site))
            .flatten();
        let likeliest = || seen.filter(|(_, id)| has_room(id)).max().map(|&(_, id)| id);
        let stub = targets.by_entry.get(&place).copied();
        if let Some(callee) = known(&place).or_else(likeliest).or(stub) {
            *explained.entry(callee).or_default() += times;
            calls.extend(sites.iter().map(|&(site, times)| ((site, callee), times)));
        }
    }
    // An indirect call was seen to have one target, and ran just as often as that is short of.
    let mut indirect = FxHashMap::<FunctionId, Vec<_>>::default();
    for (&site, callees) in &beneath {
        if let ([(_, callee)], Some(times)) = (&callees[..], indirect_executions(job, site)) {
            let sites = indirect.entry(*callee).or_default();
            sites.push(((site, *callee), times));
        }
    }
    for (callee, sites) in indirect {
        let times: f64 = sites.iter().map(|&(_, times)| times).sum();
        let entries = job.counts.of(callee).and_then(|it| it.calls());
        if entries == Some(times + explained.get(&callee).unwrap_or(&0.0)) {
            calls.extend(sites);
        }
    }
    calls
}

fn indirect_executions(job: &JobModel, site: Site) -> Option<f64> {
    let function = job.profile.functions.get(&site.function)?;
    let index = function.index_of(site.address)?;
    let is_indirect = function.instructions[index].flow == Flow::Call(None);
    is_indirect.then_some(job.counts.of(site.function)?.executions(index))
}

/// The samples beneath each call of each function.
fn sampled(job: &JobModel) -> FxHashMap<(Site, FunctionId), Tally> {
    job.tallies.tally_by(|stack, keys| {
        keys.extend(stack.windows(2).map(|pair| (pair[1], pair[0].function)));
    })
}
