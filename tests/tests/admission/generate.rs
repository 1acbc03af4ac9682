//! Seeded reports, each a few slips away from a good one, and within the policy's limits.

use std::net::Ipv6Addr;

use fastrand::Rng;
use muster_crds::names::{LABEL_BETA_ZONE, LABEL_INSTANCE_TYPE, LABEL_REGION, LABEL_ZONE};

use crate::support::{Draft, ID, ZONE, address, ours, report, taint};

pub fn draft(seed: u64) -> Draft {
    let rng = &mut Rng::with_seed(seed);
    let zone = usually(
        rng,
        ZONE,
        &["us-east-1-bos-1a", "us-east-12a", "us-west-2a"],
    );
    let mut draft = report().zone(zone);
    if rng.bool() {
        draft = draft.provider_id(&provider_id(rng, zone));
    }
    for key in [
        LABEL_INSTANCE_TYPE,
        LABEL_REGION,
        LABEL_ZONE,
        LABEL_BETA_ZONE,
    ] {
        draft = match rng.u8(..60) {
            0 => draft.without_label(key),
            1 => draft.label(key, ""),
            2 => draft.label(key, "us-east-1b"),
            _ => draft,
        };
    }
    let mut taints = vec![
        ours("NoSchedule"),
        ours("NoExecute"),
        ours("PreferNoSchedule"),
        taint("a"),
        taint("b"),
    ];
    rng.shuffle(&mut taints);
    taints.truncate(rng.usize(1..=5));
    with_addresses(rng, draft.taints(taints))
}

fn usually<'a>(rng: &mut Rng, usual: &'a str, others: &[&'a str]) -> &'a str {
    match rng.u8(..6) {
        0 => rng.choice(others).unwrap(),
        _ => usual,
    }
}

fn provider_id(rng: &mut Rng, zone: &str) -> String {
    let noise = [
        "/",
        "//",
        "://",
        "?",
        "#",
        "%",
        "%2F",
        "%25",
        "%C3",
        "%A9",
        "%c3%a9",
        "é",
        "&",
        ";",
        "+",
        "=",
        " ",
        "\n",
        "\0",
        "\u{85}",
        "\u{fffd}",
        "i-1",
        "x",
        "eu-west-1a",
    ];
    let start = usually(rng, "aws:///", &["", "/", "aws://", "aws://h/", "k3s:///"]);
    let mut text = start.to_owned();
    let mut middle = String::from("/");
    if rng.bool() {
        middle.extend((0..rng.u8(..4)).map(|_| rng.choice(noise).unwrap()));
        middle.push('/');
    }
    for character in format!("{zone}{middle}{ID}").chars() {
        match rng.u8(..120) {
            0..4 if character.is_ascii() => text += &format!("%{:02x}", character as u8),
            4 => text += rng.choice(noise).unwrap(),
            _ => text.push(character),
        }
    }
    text + usually(rng, "", &noise)
}

fn with_addresses(rng: &mut Rng, draft: Draft) -> Draft {
    let v6 = Ipv6Addr::from([(); 8].map(|()| rng.choice([0, 0, 1, 0xabc]).unwrap()));
    let spelling = |rng: &mut Rng, is_v6: bool| {
        let text = if is_v6 {
            spell(rng, v6)
        } else {
            usually(rng, "10.0.0.5", &["10.0.0.6", "10.0.0.05", "10.5"]).to_owned()
        };
        text + usually(rng, "", &["", "", "", "", " ", "%1", "/32", ":", "0"])
    };
    let mut addresses = vec![address("Hostname", "a-name")];
    for is_v6 in [false, true] {
        let kind = usually(rng, "InternalIP", &["ExternalIP", "internalip"]);
        addresses.push(address(kind, &spelling(rng, is_v6)));
    }
    rng.shuffle(&mut addresses);
    let families: [&[bool]; 7] = [
        &[],
        &[false],
        &[true],
        &[true],
        &[false, true],
        &[true, false],
        &[rng.bool(), rng.bool(), rng.bool()][..rng.usize(2..=3)],
    ];
    let families = rng.choice(families).unwrap().iter();
    let given: Vec<String> = families.map(|is_v6| spelling(rng, *is_v6)).collect();
    let draft = draft.addresses(addresses).without_annotations();
    match &given[..] {
        [] => draft,
        given => draft.node_ip(&given.join(",")),
    }
}

fn spell(rng: &mut Rng, ip: Ipv6Addr) -> String {
    let groups = |count, width: usize| {
        let groups = ip.segments().map(|group| format!("{group:0width$x}"));
        groups[..count].join(":")
    };
    let [.., a, b, c, d] = ip.octets();
    match rng.u8(..5) {
        0 => groups(8, rng.usize(1..=5)),
        1 => format!("{}:{a}.{b}.{c}.{d}", groups(6, 1)),
        2 => ip.to_string().to_uppercase(),
        _ => ip.to_string(),
    }
}
