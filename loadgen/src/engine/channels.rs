//! Draws channels for the publishers, from a table made once so that a draw formats nothing.

use anyhow::Result;
use rand::rngs::SmallRng;
use rand_distr::weighted::WeightedAliasIndex;
use rand_distr::{Distribution, Uniform};

use crate::topology::Topology;

pub struct Channels {
    pub name_bytes: usize,
    /// Every name, back to back.
    names: Vec<u8>,
    audiences: Vec<u32>,
    choice: Choice,
}

enum Choice {
    Only,
    Uniform(Uniform<u32>),
    Zipf(WeightedAliasIndex<f64>),
}

impl Channels {
    pub fn new(topology: &Topology, zipf_exponent: Option<f64>) -> Result<Self> {
        let count = topology.channels;
        let choice = match zipf_exponent {
            _ if count == 1 => Choice::Only,
            None => Choice::Uniform(Uniform::new(0, count as u32)?),
            Some(exponent) => {
                let weights = (1..=count).map(|rank| (rank as f64).powf(-exponent));
                Choice::Zipf(WeightedAliasIndex::new(weights.collect())?)
            }
        };
        let names: String = (0..count).map(|c| topology.channel_name(c)).collect();
        let audiences = (0..count).map(|c| topology.audience_of_channel(c) as u32);
        Ok(Self {
            name_bytes: names.len() / count,
            names: names.into_bytes(),
            audiences: audiences.collect(),
            choice,
        })
    }

    /// Draws a channel, writes it over `name`, and returns its audience. `name` must hold some
    /// channel already, because a sole channel is not written again.
    #[inline(always)]
    pub fn draw(&self, random: &mut SmallRng, name: &mut [u8]) -> usize {
        let channel = match &self.choice {
            Choice::Only => return 0,
            Choice::Uniform(uniform) => uniform.sample(random) as usize,
            Choice::Zipf(zipf) => zipf.sample(random),
        };
        name.copy_from_slice(self.name(channel));
        self.audiences[channel] as usize
    }

    pub fn name(&self, channel: usize) -> &[u8] {
        &self.names[channel * self.name_bytes..][..self.name_bytes]
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::topology::tests::topology;

    fn percentages(zipf_exponent: Option<f64>) -> [u32; 4] {
        let topology = topology("--channels 4 --subscribers 4");
        let channels = Channels::new(&topology, zipf_exponent).unwrap();
        let mut random = SmallRng::seed_from_u64(1);
        let mut name = *b"load.0";
        let mut draws = [0; 4];
        for _ in 0..100_000 {
            let audience = channels.draw(&mut random, &mut name);
            assert_eq!(name, channels.name(audience));
            draws[audience] += 1;
        }
        draws.map(|count| (count + 500) / 1000)
    }

    #[test]
    fn draws_follow_the_distribution() {
        assert_eq!(percentages(None), [25, 25, 25, 25]);
        assert_eq!(percentages(Some(1.0)), [48, 24, 16, 12]);
    }
}
