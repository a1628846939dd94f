//! Flink's split of a TaskManager's process size. The defaults are those of its `TaskManagerOptions`.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZero;

use anyhow::{Context, Result, bail, ensure};
use pagepool::config::ByteSize;

const PREFIX: &str = "taskmanager.memory.";
const SLOTS: &str = "taskmanager.numberOfTaskSlots";
const MIB: usize = 1 << 20;

pub(crate) fn is_meant(settings: &[(String, String)]) -> bool {
    settings
        .iter()
        .any(|(key, _)| key.to_ascii_lowercase().starts_with(PREFIX))
}

/// The settings that have not been read yet, by their keys in lower case.
struct Unread<'a>(BTreeMap<String, &'a str>);

impl Unread<'_> {
    fn size(&mut self, name: &str) -> Result<Option<usize>> {
        let key = format!("{PREFIX}{name}");
        let size = self
            .0
            .remove(&key)
            .map(|text| ByteSize::parse(&key, text))
            .transpose()?;
        Ok(size.map(|size| size.0))
    }

    /// Flink's fractions are 32-bit floats, so its 0.4 of 1280 MiB is 8 bytes over 512 MiB.
    fn share(&mut self, name: &str, default: f32, total: usize) -> Result<usize> {
        let key = format!("{PREFIX}{name}.fraction");
        let fraction = match self.0.remove(&key) {
            None => default,
            Some(text) => match text.parse() {
                Ok(fraction) if (0.0..1.0).contains(&fraction) => fraction,
                _ => bail!("invalid value {text:?} for {key}: expected at least 0 and below 1"),
            },
        };
        Ok((total as f64 * f64::from(fraction)) as usize)
    }

    /// A share of `total`, by default a tenth, kept between a minimum and a maximum.
    fn bounded_share(&mut self, name: &str, total: usize, min: usize, max: usize) -> Result<usize> {
        let min = self.size(&format!("{name}.min"))?.unwrap_or(min);
        let max = self.size(&format!("{name}.max"))?.unwrap_or(max);
        ensure!(
            min <= max,
            "{PREFIX}{name}.min ({}) is above its max ({})",
            ByteSize(min),
            ByteSize(max)
        );
        Ok(self.share(name, 0.1, total)?.clamp(min, max))
    }

    fn slots(&mut self) -> Result<usize> {
        let text = self.0.remove(&SLOTS.to_ascii_lowercase()).unwrap_or("1");
        let slots = text.parse().map(NonZero::<usize>::get);
        slots.with_context(|| format!("invalid value {text:?} for {SLOTS}"))
    }
}

#[derive(Debug)]
pub(crate) struct Split {
    pub(crate) process: usize,
    pub(crate) managed: usize,
    pub(crate) slots: usize,
    overhead: usize,
    metaspace: usize,
    flink: usize,
    framework_heap: usize,
    framework_off_heap: usize,
    task_heap: usize,
    task_off_heap: usize,
    network: usize,
    segment: usize,
}

impl Split {
    pub(crate) fn new(settings: &[(String, String)]) -> Result<Self> {
        let lowered = settings
            .iter()
            .map(|(key, value)| (key.to_ascii_lowercase(), &**value));
        let mut unread = Unread(lowered.collect());
        let process = unread.size("process.size")?;
        let process =
            process.with_context(|| format!("Flink's split needs {PREFIX}process.size"))?;
        let rest = |total: usize, parts: &[usize]| {
            let rest = parts
                .iter()
                .try_fold(total, |rest, &part| rest.checked_sub(part));
            rest.filter(|&rest| rest > 0).with_context(|| {
                format!(
                    "{PREFIX}process.size of {} leaves no task heap",
                    ByteSize(process)
                )
            })
        };

        let overhead = unread.bounded_share("jvm-overhead", process, 192 * MIB, 1024 * MIB)?;
        let metaspace = unread.size("jvm-metaspace.size")?.unwrap_or(256 * MIB);
        let flink = rest(process, &[overhead, metaspace])?;

        let framework_heap = unread.size("framework.heap.size")?.unwrap_or(128 * MIB);
        let framework_off_heap = unread.size("framework.off-heap.size")?.unwrap_or(128 * MIB);
        let task_off_heap = unread.size("task.off-heap.size")?.unwrap_or(0);
        let managed = unread
            .size("managed.size")?
            .unwrap_or(unread.share("managed", 0.4, flink)?);
        let network = unread.bounded_share("network", flink, 64 * MIB, usize::MAX)?;
        let task_heap = rest(
            flink,
            &[
                framework_heap,
                framework_off_heap,
                task_off_heap,
                managed,
                network,
            ],
        )?;

        let segment = unread.size("segment-size")?.unwrap_or(32 << 10);
        ensure!(
            segment.is_power_of_two(),
            "{PREFIX}segment-size of {segment} bytes is not a power of two"
        );
        let slots = unread.slots()?;
        let would_matter = |key: &str| key.starts_with(PREFIX) || key.starts_with("spark.");
        if let Some((key, value)) = unread.0.iter().find(|(key, _)| would_matter(key)) {
            bail!("{key} = {value:?} cannot be applied to a split of {PREFIX}process.size");
        }
        Ok(Self {
            process,
            managed,
            slots,
            overhead,
            metaspace,
            flink,
            framework_heap,
            framework_off_heap,
            task_heap,
            task_off_heap,
            network,
            segment,
        })
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<24}{:>12}{:>18}", "", "MiB", "bytes")?;
        for (name, bytes) in [
            ("process", self.process),
            ("  JVM overhead", self.overhead),
            ("  JVM metaspace", self.metaspace),
            ("  Flink memory", self.flink),
            ("    framework heap", self.framework_heap),
            ("    framework off-heap", self.framework_off_heap),
            ("    task heap", self.task_heap),
            ("    task off-heap", self.task_off_heap),
            ("    managed", self.managed),
            ("    network", self.network),
        ] {
            writeln!(
                f,
                "{name:<24}{:>12.1}{bytes:>18}",
                bytes as f64 / MIB as f64
            )?;
        }
        let buffers = self.network / self.segment;
        writeln!(
            f,
            "network buffers: {buffers} of {}",
            ByteSize(self.segment)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(settings: &[(&str, &str)]) -> Result<Split> {
        let owned = settings
            .iter()
            .map(|(key, value)| (format!("{PREFIX}{key}"), value.to_string()));
        Split::new(&owned.collect::<Vec<_>>())
    }

    /// The figures are those that Flink logs when it starts a TaskManager of each size.
    #[test]
    fn agrees_with_flink_to_the_byte() {
        for (process, figures) in [
            ("1728m", (536_870_920, 134_217_730, 402_653_174)),
            ("1g", (241_591_914, 67_108_864, 26_843_542)),
        ] {
            let split = split(&[("process.size", process)]).unwrap();
            assert_eq!((split.managed, split.network, split.task_heap), figures);
        }
    }

    #[test]
    fn a_setting_is_applied_or_refused() {
        let changed = split(&[("process.size", "1728m"), ("managed.fraction", "0.25")]);
        assert_eq!(changed.unwrap().managed, 320 * MIB);
        for (key, value) in [
            ("process.size", "600m"),
            ("managed.fraction", "1.5"),
            ("network.min", "lots"),
            ("jvm-overhead.min", "2g"),
            ("segment-size", "0"),
            ("flink.size", "1g"),
        ] {
            let error = split(&[("process.size", "4g"), (key, value)]).unwrap_err();
            assert!(error.to_string().contains(key), "{error}");
        }
    }
}
