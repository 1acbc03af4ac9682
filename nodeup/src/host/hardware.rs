//! How much memory and how many CPUs the machine has.

use super::Host;

/// `None` where the kernel does not say.
#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub memory_bytes: Option<u64>,
    pub cpus: Option<u32>,
}

impl Hardware {
    /// Of the whole machine, as the kubelet counts, whatever our own CPU affinity or cgroup.
    pub fn read(host: &Host) -> Self {
        // A folder given as --root seldom has the kernel's files.
        let read = |path: &str| {
            let text = |host: &Host| host.read_text(path).ok().flatten();
            text(host).or_else(|| text(&Host::default()))
        };
        Self {
            memory_bytes: read("/proc/meminfo").and_then(|text| parse_memory(&text)),
            cpus: read("/sys/devices/system/cpu/online").and_then(|text| count_cpus(&text)),
        }
    }
}

fn parse_memory(meminfo: &str) -> Option<u64> {
    let total = meminfo.lines().find_map(|l| l.strip_prefix("MemTotal:"))?;
    let kibibytes: u64 = total.split_whitespace().next()?.parse().ok()?;
    kibibytes.checked_mul(1024)
}

/// Of a list such as `0-3,8`.
fn count_cpus(list: &str) -> Option<u32> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u16, u16) = (first.parse().ok()?, last.parse().ok()?);
        Some(u32::from(last.checked_sub(first)?) + 1)
    };
    list.trim().split(',').map(count).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_files_are_understood() {
        assert_eq!(count_cpus("0-3,8\n"), Some(5));
        assert_eq!(parse_memory("MemTotal:  942080 kB\n"), Some(920 << 20));
        let here = Hardware::read(&Host::default());
        assert!(here.cpus >= Some(1) && here.memory_bytes > Some(100 << 20));
    }
}
