//! Which instances still lack their network topology, and which are not worth asking about.
//! Most instance types have none, and the quota is one call a second for the whole account.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use muster_crds::InstanceId;
use tokio::time::Instant;

use crate::model::Subscriber;

/// DescribeInstanceTopology's limit.
const BATCH_SIZE: usize = 100;
/// The waits before asking again about an instance that was left out: it may be too new.
const RETRIES: [Duration; 3] = [
    Duration::from_secs(20),
    Duration::from_secs(120),
    Duration::from_secs(900),
];
const LAST_RETRY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct Topology {
    /// Only subscribers without the labels are here.
    wanted: HashMap<Subscriber, Wanted>,
    types_with: HashSet<String>,
    /// The types that seem to have none. One instance of each is asked about again, for them all.
    doubted: HashMap<String, Doubt>,
}

struct Wanted {
    id: InstanceId,
    instance_type: String,
    layers: Vec<String>,
    attempts: Attempts,
}

struct Doubt {
    scout: Subscriber,
    /// They outlast the scout, so that replacing instances does not start them afresh.
    attempts: Attempts,
}

#[derive(Clone, Copy)]
struct Attempts {
    misses: usize,
    ask_at: Instant,
}

impl Attempts {
    fn miss(&mut self, now: Instant) {
        self.ask_at = now + RETRIES.get(self.misses).copied().unwrap_or(LAST_RETRY);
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
        let known = self.wanted.get(subscriber);
        if known.map(|one| (&one.id, &one.instance_type))
            == instance.as_ref().map(|(id, name)| (id, name))
        {
            return false;
        }
        self.wanted.remove(subscriber);
        let Some((id, instance_type)) = instance else {
            return false;
        };
        let mut attempts = Attempts {
            misses: 0,
            ask_at: now,
        };
        if let Some(doubt) = self.doubted.get_mut(&instance_type) {
            if (self.wanted.get(&doubt.scout)).is_some_and(|one| one.instance_type == instance_type)
            {
                return false;
            }
            (doubt.scout, attempts) = (subscriber.clone(), doubt.attempts);
        }
        let wanted = Wanted {
            id,
            instance_type,
            layers: Vec::new(),
            attempts,
        };
        self.wanted.insert(subscriber.clone(), wanted);
        true
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.unanswered().map(|wanted| wanted.attempts.ask_at).min()
    }

    pub fn backlog(&self, now: Instant) -> usize {
        self.unanswered()
            .filter(|wanted| wanted.attempts.ask_at <= now)
            .count()
    }

    /// Types take turns, so that one call settles many of them.
    pub fn batch(&self, now: Instant) -> Vec<InstanceId> {
        let mut seen: HashMap<&str, usize> = HashMap::new();
        let mut ranked: Vec<(usize, &InstanceId)> = Vec::new();
        for wanted in self
            .unanswered()
            .filter(|wanted| wanted.attempts.ask_at <= now)
        {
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

    /// Returns the subscribers that got their layers, or `None` to wake all: a doubted type has
    /// turned out to have a topology, and its other instances must say again what they want.
    pub fn record(
        &mut self,
        asked: &[InstanceId],
        found: Vec<(InstanceId, Vec<String>)>,
        now: Instant,
    ) -> Option<Vec<Subscriber>> {
        let asked: HashSet<&InstanceId> = asked.iter().collect();
        let found: HashMap<InstanceId, Vec<String>> = found.into_iter().collect();
        let (mut woken, mut missed, mut was_wrong) = (Vec::new(), HashMap::new(), false);
        for (subscriber, wanted) in self
            .wanted
            .iter_mut()
            .filter(|(_, one)| asked.contains(&one.id))
        {
            if let Some(layers) = found.get(&wanted.id).filter(|layers| !layers.is_empty()) {
                wanted.layers.clone_from(layers);
                self.types_with.insert(wanted.instance_type.clone());
                was_wrong |= self.doubted.remove(&wanted.instance_type).is_some();
                woken.push(subscriber.clone());
            } else {
                wanted.attempts.miss(now);
                let doubt = Doubt {
                    scout: subscriber.clone(),
                    attempts: wanted.attempts,
                };
                missed.insert(wanted.instance_type.clone(), doubt);
            }
        }
        missed
            .retain(|name, _| !self.types_with.contains(name) && !is_known_to_have_topology(name));
        self.wanted.retain(|subscriber, wanted| {
            (missed.get(&wanted.instance_type)).is_none_or(|doubt| doubt.scout == *subscriber)
        });
        self.doubted.extend(missed);
        (!was_wrong).then_some(woken)
    }

    /// For instances that EC2 does not know, which says nothing about their type.
    pub fn postpone(&mut self, ids: &[InstanceId], now: Instant) {
        for wanted in self
            .wanted
            .values_mut()
            .filter(|wanted| ids.contains(&wanted.id))
        {
            wanted.attempts.miss(now);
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
        let woken = topology
            .record(&batch, vec![(gpu, vec!["nn-1".to_owned()])], now)
            .unwrap();
        assert_eq!(woken, [Subscriber::Node("i-5000".into())]);
        assert_eq!(topology.layers(&woken[0]), ["nn-1"]);
        want(&mut topology, 5001, "m5.large", now);
        assert_eq!(
            (topology.backlog(now), topology.backlog(now + RETRIES[0])),
            (0, 2)
        );
    }

    #[test]
    fn a_type_that_was_left_out_once_is_asked_about_again_even_if_that_instance_goes() {
        let (mut topology, now) = (Topology::default(), Instant::now());
        let first = want(&mut topology, 1, "g6e.48xlarge", now);
        assert_eq!(topology.record(&[first], Vec::new(), now), Some(Vec::new()));
        topology.want(&Subscriber::Node("i-1".into()), None, now);
        let [second, third] = [2, 3].map(|number| want(&mut topology, number, "g6e.48xlarge", now));
        let later = now + RETRIES[0];
        assert_eq!(
            (topology.batch(now), topology.batch(later)),
            (vec![], vec![second.clone()])
        );
        let found = vec![(second.clone(), vec!["nn-1".to_owned()])];
        assert_eq!(topology.record(&[second], found, later), None);
        want(&mut topology, 3, "g6e.48xlarge", later);
        assert_eq!(topology.batch(later), [third]);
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
