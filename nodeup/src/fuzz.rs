//! Damaged copies of valid input, for the seeded property tests.

use fastrand::Rng;

const SYNTAX: &[u8] = b" \t\r\n\0\x1b\"'\\$%,=:;/-.#&*!|>[]{}\xff";

/// `sample` with one to three random edits.
pub fn mutate(rng: &mut Rng, sample: &[u8]) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..rng.usize(1..=3) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..12));
        match rng.u8(..5) {
            0 => bytes.insert(start, SYNTAX[rng.usize(..SYNTAX.len())]),
            1 => bytes.insert(start, rng.u8(..)),
            2 => drop(bytes.drain(start..end)),
            3 => drop(bytes.splice(start..start, bytes[start..end].to_vec())),
            _ => bytes.truncate(bytes.len() - (end - start)),
        }
    }
    bytes
}
