//! Whole lives of a Node, under an EC2 that misleads and leaders that come and go.
//!
//! The world is bound by three things only. A live kubelet is never out of touch for as long as the
//! grace period. A new machine takes over a name with a new node IP, or more than a minute after
//! the old instance was terminated. EC2 never calls a running instance terminated.

use super::*;

const TICK: Duration = Duration::from_secs(10);
/// In ticks.
const STATUS_PERIOD: u32 = 30;
const UNTIL_UNKNOWN: u32 = 5;
const LONGEST_OUT_OF_TOUCH: u32 = 25;
const UNTIL_FORGOTTEN: u32 = 100;

struct Life {
    random: fastrand::Rng,
    case: Case,
    tick: u32,
    terminated_at: Option<u32>,
    /// What the kubelet posts. `None` once it is dead.
    kubelet: Option<Readiness>,
    out_of_touch_until: u32,
    last_contact: u32,
    last_post: u32,
    /// Until then EC2 leaves the instance out, and is or is not seen to list others.
    omission: (u32, bool),
    /// Its providerID names no zone, and it is another region's.
    is_elsewhere: bool,
}

fn wall_clock(tick: u32) -> Option<Timestamp> {
    Timestamp::from_second(i64::from(tick) * 10).ok()
}

impl Life {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut case = Case::at_rest(Readiness::Ready);
        case.policy.controllers.node = random.u8(..4) > 0;
        let is_elsewhere = random.u8(..10) == 0;
        if is_elsewhere {
            case.node.provider_id =
                ["aws:///i-1", "aws://eu-west-3b/i-1"][random.usize(..2)].into();
            case.node.labels = Default::default();
            case.answer = None;
            case.set_label(LABEL_ZONE, "eu-west-3b");
        }
        Self {
            random,
            case,
            tick: 0,
            terminated_at: None,
            kubelet: Some(Readiness::Ready),
            out_of_touch_until: 0,
            last_contact: 0,
            last_post: 0,
            omission: (0, false),
            is_elsewhere,
        }
    }

    fn one_in(&mut self, ticks: u32) -> bool {
        self.random.u32(..ticks) == 0
    }

    fn post(&mut self, readiness: Readiness) {
        (self.last_post, self.last_contact) = (self.tick, self.tick);
        self.case
            .sees(wall_clock(self.tick), |node| node.readiness = readiness);
    }

    fn move_machines(&mut self) {
        if self.terminated_at.is_none() && !self.is_elsewhere && self.one_in(60) {
            if self.random.bool() {
                self.post(Readiness::NotReady);
            }
            (self.terminated_at, self.kubelet) = (Some(self.tick), None);
        }
        if let (Some(ended), None) = (self.terminated_at, self.kubelet)
            && self.tick < ended + 12
            && self.one_in(5)
        {
            if self.tick <= ended + 6 {
                let ip = [(ANNOTATION_PROVIDED_NODE_IP.into(), "10.0.0.6".into())];
                (self.case).sees(wall_clock(self.tick), |node| {
                    node.annotations
                        .get_or_insert_default()
                        .edit(|all| all.extend(ip))
                });
            }
            (self.kubelet, self.out_of_touch_until) = (Some(Readiness::NotReady), 0);
            self.post(Readiness::NotReady);
        }
        if let Some(readiness) = self
            .kubelet
            .filter(|_| self.tick >= self.out_of_touch_until)
        {
            self.last_contact = self.tick;
            if readiness != self.case.node.readiness || self.tick >= self.last_post + STATUS_PERIOD
            {
                self.post(readiness);
            }
            if self.one_in(20) {
                self.kubelet =
                    Some([Readiness::Ready, Readiness::NotReady][self.random.usize(..2)]);
            }
            if self.one_in(15) {
                // Another region's Node can be cut off for good, and EC2 will never know it.
                let longest = if self.is_elsewhere {
                    200
                } else {
                    LONGEST_OUT_OF_TOUCH
                };
                self.out_of_touch_until = self.tick + self.random.u32(..=longest);
            }
        }
        if self.tick >= self.last_contact + UNTIL_UNKNOWN {
            (self.case).sees(wall_clock(self.last_post), |node| {
                node.readiness = Readiness::Unknown
            });
        }
    }

    fn ask_ec2(&mut self) {
        if self.one_in(20) {
            self.omission = (self.tick + self.random.u32(..80), self.random.bool());
        }
        let is_omitted = self.tick < self.omission.0;
        let is_forgotten = (self.terminated_at).is_some_and(|at| self.tick > at + UNTIL_FORGOTTEN);
        if is_omitted || is_forgotten || self.is_elsewhere {
            let earlier = self.case.answer.as_ref().and_then(|answer| answer.absence);
            let absence = Absence::after(earlier, self.case.now, !is_omitted || self.omission.1);
            self.case.hears_of(Vec::new(), Some(absence));
        } else if let Some(at) = self.terminated_at {
            self.case.hears(Instance {
                state: InstanceState::Terminated,
                ended_at: wall_clock(at),
                interfaces: Vec::new(),
                ..instance("i-1")
            });
        } else {
            self.case.hears(instance("i-1"));
        }
    }

    /// Returns whether the Node was deleted.
    fn step(&mut self, is_turbulent: bool) -> bool {
        (self.tick, self.case.now) = (self.tick + 1, self.case.now + TICK);
        self.move_machines();
        // A restart or a new leader: all that is left is the Node.
        if is_turbulent && self.one_in(15) {
            self.case.history = History::new(wall_clock(self.last_post), self.case.now);
            self.case.answer = None;
        }
        if !is_turbulent {
            self.omission.0 = 0;
        }
        // Otherwise EC2 throttles, or no leader is at work.
        if self.random.bool() {
            self.ask_ec2();
        }
        self.random.u8(..4) > 0 && self.case.settle().contains(&"delete")
    }
}

#[test]
fn no_node_whose_kubelet_lives_is_deleted_and_every_other_is() {
    let (mut deleted, mut taken_over) = (0, 0);
    for seed in 0..400 {
        let mut life = Life::new(seed);
        if (0..400).any(|tick| life.step(tick < 200)) {
            assert_eq!(life.kubelet, None, "seed {seed}, tick {}", life.tick);
            deleted += 1;
        } else if let Some(ended) = life.terminated_at.filter(|at| *at < 200) {
            assert!(
                life.kubelet.is_some(),
                "seed {seed}: dead since tick {ended}"
            );
            taken_over += 1;
        }
    }
    assert!(deleted > 50 && taken_over > 50, "{deleted}, {taken_over}");
}
