//! Writes a spill file and reads parts of it while the disk damages what it returns. A reader gives
//! the right bytes or an error, and never anything else.

use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex};

use pagepool::alloc::Heap;
use pagepool::spill::{Compression, SpillBuffer, SpillSpace, Transfer};
use pagepool::{DiskError, Error, MemoryPool};

use crate::input::Input;

const LONGEST: usize = 400 << 10;

#[derive(Clone, Copy, Debug)]
enum Harm {
    Flip(u8),
    /// Zeros from there to the end.
    Tear,
    /// What is there comes first, as if the read had started at the wrong place.
    Shift,
    Truncate,
}

/// What is to happen to one transfer.
#[derive(Clone, Copy, Debug)]
struct Damage {
    transfers_before: usize,
    position: usize,
    harm: Harm,
}

#[derive(Debug, Default)]
struct Disk {
    pending: Option<Damage>,
    struck: bool,
}

impl Disk {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        let Some(damage) = self.pending.take_if(|damage| {
            damage.transfers_before = damage.transfers_before.wrapping_sub(1);
            damage.transfers_before == usize::MAX
        }) else {
            return Ok(());
        };
        self.struck = true;
        let position = damage.position % bytes.len();
        match damage.harm {
            Harm::Flip(bits) => bytes[position] ^= bits,
            Harm::Tear => bytes[position..].fill(0),
            Harm::Shift => bytes.rotate_left(position),
            Harm::Truncate => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
        Ok(())
    }
}

/// Pieces that compress well, and pieces that do not.
fn pieces(input: &mut Input<'_>) -> Vec<Vec<u8>> {
    let piece = |input: &mut Input<'_>| {
        let len = match input.below(4) {
            0 => input.below(256),
            1 => (input.below(17) << 12).saturating_sub(input.below(2)),
            2 => input.up_to(40 << 10),
            _ => input.up_to(LONGEST / 3),
        };
        let mut bytes = vec![input.below(256) as u8; len];
        if input.one_in(2) {
            fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
        }
        bytes
    };
    (0..input.below(4)).map(|_| piece(input)).collect()
}

/// Returns how many reads ended in an error.
pub(crate) fn run(bytes: &[u8]) -> usize {
    let mut input = Input(bytes);
    let disk = Arc::<Mutex<Disk>>::default();
    let hooked = disk.clone();
    let space = SpillSpace::builder()
        .allow_ram(true)
        .max_descriptors(1)
        .compression(input.pick(&[Compression::None, Compression::Lz4]))
        .fault_hook(move |transfer| match transfer {
            Transfer::Read(bytes) => hooked.lock().unwrap().read(bytes),
            _ => Ok(()),
        })
        .build()
        .unwrap();
    let pool = MemoryPool::builder()
        .limit(1 << 20)
        .allocator(Heap)
        .build()
        .unwrap();
    let size = SpillBuffer::MIN_SIZE + input.pick(&[0, 1, 20 << 10, 260 << 10]);
    let mut buffer = SpillBuffer::new(pool.task("task").allocate_page(size).unwrap());

    let pieces = pieces(&mut input);
    let mut writer = space.writer(&mut buffer).unwrap();
    pieces
        .iter()
        .for_each(|piece| writer.write_all(piece).unwrap());
    let (file, written) = (writer.finish().unwrap(), pieces.concat());
    assert_eq!(file.len(), written.len() as u64);

    let mut errors = 0;
    for _ in 0..4 {
        let start = input.up_to(written.len()) * input.below(2);
        let end = written.len() - input.up_to(written.len() - start) * input.below(2);
        let flip = Harm::Flip(input.below(256) as u8);
        let damage = Damage {
            transfers_before: input.pick(&[0, 0, 1, 2, 5]),
            position: input.up_to(LONGEST),
            harm: input.pick(&[flip, Harm::Tear, Harm::Shift, Harm::Truncate]),
        };
        *disk.lock().unwrap() = Disk {
            pending: Some(damage),
            struck: false,
        };

        let mut reader = file
            .range_reader(start as u64..end as u64, &mut buffer)
            .unwrap();
        let (mut expected, mut chunk) = (
            &written[start..end],
            vec![0; input.pick(&[1000, 4096, LONGEST])],
        );
        loop {
            match reader.read(&mut chunk).map_err(Error::from) {
                Ok(0) => break assert!(expected.is_empty(), "the file ended early"),
                Ok(len) => assert!(
                    expected.split_off(..len) == Some(&chunk[..len]),
                    "{damage:?} went unseen"
                ),
                Err(Error::Disk(error)) => {
                    // The damage happens once, so the same reader must then carry on.
                    assert!(
                        std::mem::take(&mut disk.lock().unwrap().struck),
                        "{error} for sound bytes"
                    );
                    match damage.harm {
                        Harm::Truncate => {
                            assert!(matches!(*error, DiskError::Truncated { .. }), "{error}")
                        }
                        _ => assert!(matches!(*error, DiskError::Damaged { .. }), "{error}"),
                    }
                    errors += 1;
                }
                Err(error) => panic!("{error}"),
            }
        }
    }
    drop(file);
    assert_eq!(space.used(), 0);
    errors
}
