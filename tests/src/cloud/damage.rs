//! Answers that come with status 200 and a correct length, and are not whole.

use quick_xml::Reader;
use quick_xml::events::Event;

use super::wire::Xml;

/// The outermost list of records in each listing.
const LISTS: [&str; 3] = ["instancesSet", "networkInterfaceSet", "AutoScalingGroups"];

/// What becomes of a listing of instances, interfaces or groups. One that is to end at a place
/// that it does not have loses its last byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// It ends after its first record.
    BetweenRecords,
    /// It ends inside its first record, before the tags and addresses.
    InsideRecord,
    /// It ends inside its first instance type, MAC address or group name.
    InsideValue,
    /// It has every record of its page, and ends before it says whether another page follows.
    BeforeToken,
    EmptyBody,
    /// The right root element, with nothing in it.
    EmptyRoot,
    /// The whole answer to another action.
    OtherAction,
    /// A proxy's page of HTML.
    WebPage,
}

impl Damage {
    pub const ALL: [Self; 8] = [
        Self::BetweenRecords,
        Self::InsideRecord,
        Self::InsideValue,
        Self::BeforeToken,
        Self::EmptyBody,
        Self::EmptyRoot,
        Self::OtherAction,
        Self::WebPage,
    ];

    pub(super) fn apply(self, mut xml: String) -> String {
        let first = |tags: &[&str]| tags.iter().find_map(|tag| xml.find(tag));
        let root_end = xml.rfind("</").unwrap_or_default();
        let end = match self {
            Self::BetweenRecords => end_of_first_record(&xml),
            Self::InsideRecord => first(&["<tagSet>", "<Tags>"]),
            Self::InsideValue => {
                let tag = first(&["<instanceType>", "<macAddress>", "<AutoScalingGroupName>"]);
                tag.and_then(|tag| Some(tag + xml[tag..].find("</")? - 1))
            }
            Self::BeforeToken => first(&["<nextToken>", "<NextToken>"]).or(Some(root_end)),
            Self::EmptyBody => Some(0),
            Self::EmptyRoot => {
                let content = xml
                    .find("/\">")
                    .map_or(0, |namespace_end| namespace_end + 3);
                xml.replace_range(content..root_end, "");
                return xml;
            }
            Self::OtherAction => {
                return Xml::ec2_response("DescribeVolumes", |xml| xml.text("volumeSet", ""));
            }
            Self::WebPage => return "<html><body><p>Please sign in.</p></body></html>".into(),
        };
        xml.truncate(end.unwrap_or(xml.len() - 1));
        xml
    }
}

fn end_of_first_record(xml: &str) -> Option<usize> {
    let list = LISTS.iter().find_map(|name| {
        let tag = format!("<{name}>");
        Some(xml.find(&tag)? + tag.len())
    })?;
    let mut reader = Reader::from_str(&xml[list..]);
    let Event::Start(record) = reader.read_event().ok()? else {
        return None;
    };
    reader.read_to_end(record.name()).ok()?;
    Some(list + reader.buffer_position() as usize)
}
