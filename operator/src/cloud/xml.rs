//! AWS's answers as XML. The SDK reads one that ends early as if that were all, which would make
//! instances look absent and addresses look foreign.

use aws_sdk_ec2::config::interceptors::AfterDeserializationInterceptorContextRef;
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::BoxError;
use quick_xml::Reader;
use quick_xml::events::Event;

/// The answers from which absence is concluded.
const LISTS: [(&str, &str); 2] = [
    ("DescribeInstancesResponse", "reservationSet"),
    ("DescribeAutoScalingGroupsResponse", "AutoScalingGroups"),
];

/// Fails a call whose answer is not whole.
#[derive(Debug)]
pub struct WholeAnswers;

impl Intercept for WholeAnswers {
    fn name(&self) -> &'static str {
        "WholeAnswers"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let body = context.response().body().bytes().unwrap_or_default();
        if context.output_or_error().is_ok() && !is_whole(body) {
            return Err("the answer is cut short or garbled".into());
        }
        Ok(())
    }
}

/// Well-formed to its end, and with the list that it is an answer about, however empty.
fn is_whole(body: &[u8]) -> bool {
    let (mut reader, mut depth, mut missing) = (Reader::from_reader(body), 0_usize, None);
    loop {
        match reader.read_event() {
            Ok(ref event @ (Event::Start(ref tag) | Event::Empty(ref tag))) => {
                let name = tag.name().0;
                missing = match depth {
                    0 => LISTS.iter().find(|(root, _)| *root == name),
                    _ => missing.filter(|(_, list): &&(&str, &str)| *list != name),
                };
                depth += usize::from(matches!(event, Event::Start(_)));
            }
            Ok(Event::End(_)) => depth -= 1,
            Ok(Event::Eof) | Err(_) => return false,
            Ok(_) => continue,
        }
        if depth == 0 {
            return missing.is_none();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_cut_anywhere_or_with_a_piece_missing_is_not_whole() {
        let xml = r#"<?xml version="1.0"?><R><set><item><id>i-1</id><e/></item><item/></set></R>"#;
        assert!(is_whole(xml.as_bytes()));
        assert!((0..xml.len()).all(|end| !is_whole(&xml.as_bytes()[..end])));
        assert!(!is_whole(xml.replace("</id><e/></item>", "").as_bytes()));
        let listing = xml.replace("R>", "DescribeInstancesResponse>");
        assert!(!is_whole(listing.as_bytes()));
        assert!(is_whole(
            listing.replace("set>", "reservationSet>").as_bytes()
        ));
    }
}
