//! Chooses the checkpoint that would be missed least.

use jiff::Timestamp;
use warden_protocol::{Checkpoint, CheckpointCause};

/// Of each cause, so many of the newest are spared while any other can go.
const RECENT: usize = 5;

/// How many checkpoints of one cause a run keeps.
pub fn quota(cause: CheckpointCause) -> usize {
    match cause {
        CheckpointCause::Start => 1,
        CheckpointCause::Owner | CheckpointCause::Prompt => 100,
        CheckpointCause::Discard => 30,
        CheckpointCause::Run => 20,
    }
}

/// Which of these, oldest first, to drop: the one that leaves the smallest gap for its age. So old checkpoints grow
/// sparse, and a burst of new ones thins itself. The first and the recent ones go only when no other is left.
pub fn least_missed<'a>(checkpoints: &[&'a Checkpoint], now: Timestamp) -> Option<&'a Checkpoint> {
    let seconds = |from: Timestamp, to: Timestamp| to.duration_since(from).as_secs_f64().abs();
    // The square root keeps a burst of a moment ago from outweighing the prompts of a whole night.
    let cost = |around: &[&Checkpoint]| {
        seconds(around[0].time, around[2].time) / (1.0 + seconds(around[1].time, now)).sqrt()
    };
    let older = &checkpoints[..checkpoints.len().saturating_sub(RECENT - 1)];
    match older
        .windows(3)
        .min_by(|one, other| cost(one).total_cmp(&cost(other)))
    {
        Some(around) => Some(around[1]),
        None if checkpoints.len() > 2 => Some(checkpoints[1]),
        None => checkpoints.first().copied(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The times, in seconds, of the checkpoints that are left of these.
    fn thinned(times: impl IntoIterator<Item = i64>, quota: usize) -> Vec<i64> {
        let mut kept: Vec<Checkpoint> = Vec::new();
        for (id, second) in (1..).zip(times) {
            let time = Timestamp::from_second(second).unwrap();
            let (label, cause) = (String::new(), CheckpointCause::Prompt);
            kept.push(Checkpoint {
                id,
                time,
                label,
                cause,
            });
            if kept.len() > quota {
                let dropped = least_missed(&Vec::from_iter(&kept), time).unwrap().id;
                kept.retain(|checkpoint| checkpoint.id != dropped);
            }
        }
        kept.iter()
            .map(|checkpoint| checkpoint.time.as_second())
            .collect()
    }

    #[test]
    fn the_first_and_the_newest_stay_and_old_ones_grow_sparse() {
        let kept = thinned((0..1000).map(|minute| minute * 60), 20);
        assert_eq!(kept[0], 0);
        assert_eq!(
            kept[15..],
            [995, 996, 997, 998, 999].map(|minute| minute * 60)
        );
        assert!(kept[1] - kept[0] > kept[14] - kept[13], "{kept:?}");
        assert!(
            kept.windows(2).all(|pair| pair[1] - pair[0] < 200 * 60),
            "{kept:?}"
        );
    }

    #[test]
    fn a_burst_thins_itself() {
        let night: Vec<i64> = (0..48).map(|step| step * 600).collect();
        let burst = (0..5000).map(|step| 30_000 + step / 100);
        let kept = thinned(night.iter().copied().chain(burst), 100);
        assert_eq!(kept[..48], night);
    }
}
