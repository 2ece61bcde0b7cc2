//! Elections that need the candidates' logs, because no live replica is known to have kept all that it held.

use super::{Controller, Policy};
use crate::metadata::{Image, Partition};
use crate::types::{BrokerId, LeaderEpoch, Offset, PartitionKey};
use rkyv::{Archive, Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Election {
    pub key: PartitionKey,
    pub leader_epoch: LeaderEpoch,
    /// Some may be down or offline. They are waited for, but not for ever.
    pub candidates: Vec<BrokerId>,
}

/// The better log is the greater. The epoch counts first, since an old tail that was never committed can be longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Archive, Serialize, Deserialize)]
pub struct LogEnd {
    /// That of the last batch.
    pub last_epoch: Option<LeaderEpoch>,
    pub end: Offset,
}

/// Who may take a partition that has no live replica in sync or eligible.
pub(super) struct Contest {
    pub candidates: Vec<BrokerId>,
    /// Whether the winner may lack committed records.
    pub lossy: bool,
    /// The election is decided only once one of these has answered.
    witnesses: Vec<BrokerId>,
}

impl Contest {
    /// `None` while the partition must stay without a leader.
    pub fn of(image: &Image, policy: Policy, partition: &Partition) -> Option<Self> {
        let Partition { replicas, eligible, last_known_eligible, rewound, .. } = partition;
        let contest = |admits: &dyn Fn(&BrokerId) -> bool, witnesses: &[BrokerId], lossy| {
            let may_have_a_log = |id: &BrokerId| image.directory_of(*id, partition).is_some();
            let candidates = replicas.iter().copied().filter(|id| admits(id) && may_have_a_log(id));
            let possible = witnesses.iter().any(|&id| image.is_fit(id, partition));
            possible.then(|| Self { candidates: candidates.collect(), lossy, witnesses: witnesses.to_vec() })
        };
        let restarted = |lossy| {
            contest(&|id| eligible.contains(id) || last_known_eligible.contains(id), last_known_eligible, lossy)
        };
        if !rewound
            && !policy.buffered
            && let Some(safe) = restarted(false)
        {
            // A crash takes nothing that was synced, so each of these holds every committed record.
            Some(safe)
        } else if policy.unclean_election || partition.unclean_asked {
            contest(&|_| true, replicas, true)
        } else if *rewound {
            contest(&|_| true, last_known_eligible, true)
        } else if eligible.is_empty() {
            restarted(true)
        } else {
            None
        }
    }
}

impl Controller {
    /// The leaderless partitions that can have a leader once their candidates have told their log ends.
    pub fn elections(&self) -> Vec<Election> {
        let (image, cluster) = (&self.image, Policy::of_cluster(&self.image));
        let elections = image.leaderless().filter_map(|key| {
            let topic = image.topic(&key.topic)?;
            let partition = topic.partition(key.index)?;
            let contest = Contest::of(image, cluster.for_topic(&topic.name, &topic.config), partition)?;
            Some(Election { key, leader_epoch: partition.leader_epoch, candidates: contest.candidates })
        });
        elections.collect()
    }

    /// Elects the best log. Each answer names its broker's epoch. Does nothing if the election is outdated, or if a
    /// candidate has not answered and the caller has not `waited` long enough for it.
    pub fn elect(&mut self, election: &Election, answers: &[(BrokerId, i64, LogEnd)], waited: bool) {
        self.elect_all([(election, answers, waited)]);
    }

    /// The same for many partitions, which then share a record.
    pub fn elect_all<'a>(
        &mut self,
        elections: impl IntoIterator<Item = (&'a Election, &'a [(BrokerId, i64, LogEnd)], bool)>,
    ) {
        self.revise(|revision| {
            for (election, answers, waited) in elections {
                revision.change(election.key, |draft| {
                    let (image, partition) = (draft.image, &draft.partition);
                    if partition.leader.is_none()
                        && partition.leader_epoch == election.leader_epoch
                        && let Some(contest) = Contest::of(image, draft.policy, partition)
                        && contest.candidates.iter().all(|id| election.candidates.contains(id))
                        && let Some(winner) = winner(image, partition, &contest, answers, waited)
                    {
                        draft.elect(winner, contest.lossy);
                    }
                });
            }
        });
    }
}

fn winner(
    image: &Image,
    partition: &Partition,
    contest: &Contest,
    answers: &[(BrokerId, i64, LogEnd)],
    waited: bool,
) -> Option<BrokerId> {
    let answer_of = |&id: &BrokerId| {
        let broker = image.brokers.get(&id).filter(|_| image.is_fit(id, partition))?;
        let &(.., log) = answers.iter().find(|&&(from, epoch, _)| (from, epoch) == (id, broker.epoch))?;
        Some((log, contest.witnesses.contains(&id), id))
    };
    let heard: Vec<_> = contest.candidates.iter().filter_map(answer_of).collect();
    let decided = (waited || heard.len() == contest.candidates.len()) && heard.iter().any(|&(_, witness, _)| witness);
    // Of equal logs, that of the earliest replica wins.
    let best = heard.iter().rev().max_by_key(|&&(log, witness, _)| (log, witness));
    best.filter(|_| decided).map(|&(.., id)| id)
}
