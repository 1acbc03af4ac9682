//! Which instances still lack their network topology, and which are not worth asking about.
//! Most instance types have none, and the quota is one call a second for the whole account.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use muster_crds::InstanceId;
use tokio::time::Instant;

use crate::model::Subscriber;

/// DescribeInstanceTopology's limit.
const BATCH_SIZE: usize = 100;
/// How long "this type has none" is believed.
const TYPE_MEMORY: Duration = Duration::from_secs(24 * 3600);
/// The waits before asking again about an instance whose type should have one: it may be too new.
const RETRIES: [Duration; 3] = [
    Duration::from_secs(20),
    Duration::from_secs(120),
    Duration::from_secs(900),
];

#[derive(Default)]
pub struct Topology {
    /// Only subscribers without the labels are here.
    wanted: HashMap<Subscriber, Wanted>,
    types_with: HashSet<String>,
    types_without: HashMap<String, Instant>,
}

struct Wanted {
    id: InstanceId,
    instance_type: String,
    layers: Vec<String>,
    misses: usize,
    ask_at: Instant,
}

impl Wanted {
    fn miss(&mut self, now: Instant) {
        self.ask_at = now + RETRIES.get(self.misses).copied().unwrap_or(TYPE_MEMORY);
        self.misses += 1;
    }
}

impl Topology {
    pub fn layers(&self, subscriber: &Subscriber) -> &[String] {
        self.wanted
            .get(subscriber)
            .map_or(&[], |wanted| &wanted.layers)
    }

    /// Replaces what `subscriber` lacks. Returns whether there is something new to ask.
    pub fn want(
        &mut self,
        subscriber: &Subscriber,
        instance: Option<(InstanceId, String)>,
        now: Instant,
    ) -> bool {
        let has_none = |name: &String| {
            self.types_without
                .get(name)
                .is_some_and(|until| *until > now)
        };
        let Some((id, instance_type)) = instance.filter(|(_, name)| !has_none(name)) else {
            self.wanted.remove(subscriber);
            return false;
        };
        if self
            .wanted
            .get(subscriber)
            .is_some_and(|known| known.id == id && known.instance_type == instance_type)
        {
            return false;
        }
        self.wanted.insert(
            subscriber.clone(),
            Wanted {
                id,
                instance_type,
                layers: Vec::new(),
                misses: 0,
                ask_at: now,
            },
        );
        true
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.unanswered().map(|wanted| wanted.ask_at).min()
    }

    pub fn backlog(&self, now: Instant) -> usize {
        self.unanswered()
            .filter(|wanted| wanted.ask_at <= now)
            .count()
    }

    /// Types take turns, so that one call settles many of them.
    pub fn batch(&self, now: Instant) -> Vec<InstanceId> {
        let mut seen: HashMap<&str, usize> = HashMap::new();
        let mut ranked: Vec<(usize, &InstanceId)> = Vec::new();
        for wanted in self.unanswered().filter(|wanted| wanted.ask_at <= now) {
            let rank = seen.entry(&wanted.instance_type).or_default();
            *rank += 1;
            ranked.push((*rank, &wanted.id));
        }
        ranked.sort_unstable();
        let ids: HashSet<&InstanceId> = ranked
            .into_iter()
            .take(BATCH_SIZE)
            .map(|(_, id)| id)
            .collect();
        ids.into_iter().cloned().collect()
    }

    /// Returns the subscribers that got their layers.
    pub fn record(
        &mut self,
        asked: &[InstanceId],
        found: Vec<(InstanceId, Vec<String>)>,
        now: Instant,
    ) -> Vec<Subscriber> {
        let asked: HashSet<&InstanceId> = asked.iter().collect();
        let found: HashMap<InstanceId, Vec<String>> = found.into_iter().collect();
        let mut woken = Vec::new();
        let mut missed_types = HashSet::new();
        for (subscriber, wanted) in self
            .wanted
            .iter_mut()
            .filter(|(_, wanted)| asked.contains(&wanted.id))
        {
            if let Some(layers) = found.get(&wanted.id).filter(|layers| !layers.is_empty()) {
                wanted.layers.clone_from(layers);
                self.types_with.insert(wanted.instance_type.clone());
                woken.push(subscriber.clone());
            } else {
                wanted.miss(now);
                missed_types.insert(wanted.instance_type.clone());
            }
        }
        missed_types
            .retain(|name| !self.types_with.contains(name) && !is_known_to_have_topology(name));
        self.wanted
            .retain(|_, wanted| !missed_types.contains(&wanted.instance_type));
        self.types_without.extend(
            missed_types
                .into_iter()
                .map(|name| (name, now + TYPE_MEMORY)),
        );
        woken
    }

    /// For instances that EC2 does not know, which says nothing about their type.
    pub fn postpone(&mut self, ids: &[InstanceId], now: Instant) {
        for wanted in self
            .wanted
            .values_mut()
            .filter(|wanted| ids.contains(&wanted.id))
        {
            wanted.miss(now);
        }
    }

    fn unanswered(&self) -> impl Iterator<Item = &Wanted> {
        self.wanted
            .values()
            .filter(|wanted| wanted.layers.is_empty())
    }
}

/// The families `hpc`, `trn` and `p`, each followed by its generation.
fn is_known_to_have_topology(instance_type: &str) -> bool {
    let mut generations = ["hpc", "trn", "p"]
        .into_iter()
        .filter_map(|family| instance_type.strip_prefix(family));
    generations.any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn want(
        topology: &mut Topology,
        number: usize,
        instance_type: &str,
        now: Instant,
    ) -> InstanceId {
        let id = InstanceId::parse(&format!("i-{number}")).unwrap();
        topology.want(
            &Subscriber::Node(id.as_str().into()),
            Some((id.clone(), instance_type.to_owned())),
            now,
        );
        id
    }

    #[test]
    fn one_call_settles_a_fleet_of_ordinary_types_and_finds_the_rare_one() {
        let (mut topology, now) = (Topology::default(), Instant::now());
        for number in 0..5000 {
            want(
                &mut topology,
                number,
                ["m5.large", "c7g.xlarge"][number % 2],
                now,
            );
        }
        let gpu = want(&mut topology, 5000, "g6e.48xlarge", now);
        let batch = topology.batch(now);
        assert!(batch.len() == 100 && batch.contains(&gpu));
        let woken = topology.record(&batch, vec![(gpu, vec!["nn-1".to_owned()])], now);
        assert_eq!(woken, [Subscriber::Node("i-5000".into())]);
        assert_eq!(topology.layers(&woken[0]), ["nn-1"]);
        want(&mut topology, 5001, "m5.large", now);
        assert_eq!(topology.next_due(), None);
    }

    #[test]
    fn an_empty_answer_for_an_accelerator_type_is_asked_again_later() {
        let (mut topology, now) = (Topology::default(), Instant::now());
        let id = want(&mut topology, 1, "p6-b200.48xlarge", now);
        topology.record(std::slice::from_ref(&id), Vec::new(), now);
        assert_eq!(topology.batch(now), []);
        assert_eq!(topology.batch(now + RETRIES[0]), [id]);
    }
}
