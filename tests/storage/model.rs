//! Generated programs: against a plain list on one thread, and for lost or changed bytes on several.

use std::thread;

use fastrand::Rng;
use pagepool::storage::Level::{self, DiskOnly, MemoryAndDisk, MemoryOnly};
use pagepool::storage::{Block, BlockOptions};
use pagepool::{Error, Policy};

use crate::common::*;
use crate::rig::*;

const LIMIT: usize = 2000;

struct Modelled {
    key: u32,
    len: usize,
    level: Level,
    group: Option<u64>,
    in_memory: bool,
    pin: Option<Block>,
}

/// Least recently used first.
#[derive(Default)]
struct Model {
    blocks: Vec<Modelled>,
    evicted: Vec<u32>,
}

impl Model {
    fn used(&self) -> usize {
        let in_memory = self.blocks.iter().filter(|block| block.in_memory);
        in_memory.map(|block| block.len).sum()
    }

    fn make_room(&mut self, len: usize, group: Option<u64>) -> bool {
        let mut short = (self.used() + len).saturating_sub(LIMIT);
        let mut victims = Vec::new();
        for block in &mut self.blocks {
            let spared = block.pin.is_some() || group.is_some() && block.group == group;
            if short > 0 && block.in_memory && !spared {
                short = short.saturating_sub(block.len);
                victims.push(block);
            }
        }
        for victim in victims.into_iter().filter(|_| short == 0) {
            victim.in_memory = false;
            self.evicted.push(victim.key);
        }
        self.blocks
            .retain(|block| block.in_memory || block.level != MemoryOnly);
        short == 0
    }

    fn put(&mut self, rig: &Rig, key: u32, rng: &mut Rng) {
        let (len, group) = (rng.usize(1..300), Some(rng.u64(..4)).filter(|&g| g > 0));
        let level = [MemoryOnly, MemoryOnly, MemoryAndDisk][rng.usize(..3)];
        let options = group.map_or(BlockOptions::new(), self::group).level(level);
        let in_memory = self.make_room(len, group);
        let stored = rig.store.put(key, &content(key, len), options).is_ok();
        assert_eq!(stored, in_memory || level != MemoryOnly);
        self.blocks.extend(stored.then_some(Modelled {
            key,
            len,
            level,
            group,
            in_memory,
            pin: None,
        }));
    }

    fn read(&mut self, rig: &Rig, position: usize) {
        let mut block = self.blocks.remove(position);
        if block.in_memory || self.make_room(block.len, block.group) {
            rig.assert_reads(block.key, block.len);
            block.in_memory = true;
            self.blocks.push(block);
        } else {
            out_of_memory(rig.store.get(&block.key));
            self.blocks.insert(position, block);
        }
    }
}

#[test]
fn the_store_evicts_exactly_what_a_plain_list_would() {
    for (seed, policy) in (0..6).zip([Policy::Cooperative, Policy::Spark].into_iter().cycle()) {
        with_store_on(builder(policy, LIMIT), move |rig| {
            let (mut rng, mut model) = (Rng::with_seed(seed), Model::default());
            for step in 0..1000 {
                let position = rng.choice(0..model.blocks.len());
                match (rng.u8(..100), position) {
                    (..35, _) | (_, None) => model.put(rig, step, &mut rng),
                    (..60, Some(position)) => model.read(rig, position),
                    (..85, Some(position)) => {
                        let block = &mut model.blocks[position];
                        let pin = rig.store.pin(&block.key);
                        assert_eq!(pin.is_some(), block.in_memory);
                        block.pin = pin.filter(|_| block.pin.is_none());
                    }
                    (..98, Some(position)) => {
                        assert!(rig.store.remove(&model.blocks.remove(position).key));
                    }
                    _ => {
                        let group = rng.u64(1..4);
                        let gone = model.blocks.extract_if(.., |b| b.group == Some(group));
                        assert_eq!(rig.store.remove_group(group), gone.count());
                    }
                }
                assert_eq!(
                    (rig.evicted(), rig.pool.used(), rig.store.len()),
                    (model.evicted.split_off(0), model.used(), model.blocks.len()),
                    "seed {seed}, step {step}"
                );
            }
        });
    }
}

#[test]
fn threads_that_store_read_and_compute_at_once_lose_no_block_and_pass_no_limit() {
    const KEYS: u32 = 24;
    fn work(rig: &Rig, rng: &mut Rng) -> pagepool::Result<()> {
        let key = rng.u32(..KEYS);
        let (bytes, level) = (
            content(key, 200),
            [MemoryAndDisk, DiskOnly][rng.usize(..5) / 4],
        );
        match rng.u8(..8) {
            0 => rig.put(key, 200, level),
            1 => {
                let mut writer = rig.store.writer(key, level).unwrap();
                bytes
                    .chunks(70)
                    .for_each(|part| writer.append(part).unwrap());
                writer.finish().unwrap();
            }
            2 => drop(rig.pool.task("sort").reserve(rng.usize(1..500))?),
            _ => assert_eq!(rig.store.get(&key)?.expect("lost")[..], bytes),
        }
        Ok(())
    }

    for policy in [Policy::Cooperative, Policy::Spark, Policy::Static] {
        with_store_on(builder(policy, LIMIT), |rig| {
            (0..KEYS).for_each(|key| rig.put(key, 200, MemoryAndDisk));
            thread::scope(|scope| {
                for mut rng in (0..4).map(Rng::with_seed) {
                    scope.spawn(move || {
                        for _ in 0..500 {
                            let outcome = work(rig, &mut rng);
                            assert!(matches!(outcome, Ok(()) | Err(Error::OutOfMemory(_))));
                            assert!(rig.pool.used() <= LIMIT);
                        }
                    });
                }
            });
            (0..KEYS).for_each(|key| rig.assert_reads(key, 200));
        });
    }
}

#[test]
fn racing_puts_are_never_refused_while_most_of_the_store_can_be_evicted() {
    for policy in [Policy::Cooperative, Policy::Spark, Policy::Static] {
        with_store_on(builder(policy, 10_000), |rig| {
            thread::scope(|scope| {
                for first in [0, 10_000, 20_000, 30_000] {
                    scope.spawn(move || {
                        (first..first + 3000).for_each(|k| rig.put(k, 100, MemoryOnly))
                    });
                }
            });
            assert_eq!(rig.pool.used(), 100 * rig.store.len());
        });
    }
}
