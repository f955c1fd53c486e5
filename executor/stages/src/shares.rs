//! Shares the splits of a source among tasks.

use rillway_connector::Split;

/// Cuts `splits` into at most `tasks` runs of like weight. Runs keep the input's order, so first rows stay first.
pub fn share_splits(splits: Vec<Split>, tasks: usize) -> Vec<Vec<Split>> {
    share_in_proportion(splits, &vec![1.0; tasks])
}

/// As [`share_splits`], with a run's weight near its proportion of `shares`.
pub fn share_in_proportion(splits: Vec<Split>, shares: &[f64]) -> Vec<Vec<Split>> {
    let weight = |split: &Split| split.weight.max(1) as f64;
    let (total, all_shares) = (splits.iter().map(weight).sum::<f64>(), shares.iter().sum::<f64>());
    let (mut runs, mut run, mut before, mut earlier_shares) = (vec![Vec::new(); shares.len().max(1)], 0, 0.0, 0.0);
    for split in splits {
        // A split goes to the run that holds its middle.
        let middle = before + weight(&split) / 2.0;
        while run + 1 < runs.len() && middle * all_shares >= (earlier_shares + shares[run]) * total {
            earlier_shares += shares[run];
            run += 1;
        }
        before += weight(&split);
        runs[run].push(split);
    }
    runs.retain(|run| !run.is_empty());
    runs
}
