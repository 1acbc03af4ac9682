//! The Query protocol: form-encoded requests, XML answers.

use std::collections::HashMap;
use std::fmt::{Display, Write};

pub(super) struct Form(HashMap<String, String>);

pub(super) struct Filter<'a> {
    pub name: &'a str,
    pub values: Vec<&'a str>,
}

impl Form {
    pub fn parse(body: &[u8]) -> Self {
        Self(form_urlencoded::parse(body).into_owned().collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// The values of `prefix.1`, `prefix.2` and so on.
    pub fn list(&self, prefix: &str) -> Vec<&str> {
        ((1..).map_while(|index| self.get(&format!("{prefix}.{index}")))).collect()
    }

    /// EC2 spells these `Filter` and `Value`; Auto Scaling, `Filters.member` and `Values.member`.
    pub fn filters(&self, prefix: &str, values: &str) -> Vec<Filter<'_>> {
        let filter = |index| {
            Some(Filter {
                name: self.get(&format!("{prefix}.{index}.Name"))?,
                values: self.list(&format!("{prefix}.{index}.{values}")),
            })
        };
        (1..).map_while(filter).collect()
    }
}

/// An error as AWS reports it.
#[derive(Debug)]
pub(super) struct Refusal {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            code,
            message: message.into(),
        }
    }

    pub fn to_xml(&self, auto_scaling: bool) -> String {
        let mut xml = Xml::default();
        let error = |xml: &mut Xml| {
            xml.text("Code", self.code);
            xml.text("Message", &self.message);
        };
        if auto_scaling {
            xml.element("ErrorResponse", |xml| {
                xml.element("Error", |xml| {
                    xml.text(
                        "Type",
                        if self.status < 500 {
                            "Sender"
                        } else {
                            "Receiver"
                        },
                    );
                    error(xml);
                });
                xml.text("RequestId", REQUEST_ID);
            });
        } else {
            xml.element("Response", |xml| {
                xml.element("Errors", |xml| xml.element("Error", error));
                xml.text("RequestID", REQUEST_ID);
            });
        }
        xml.0
    }
}

const REQUEST_ID: &str = "00000000-0000-4000-8000-000000000000";

#[derive(Default)]
pub(super) struct Xml(pub String);

impl Xml {
    pub fn ec2_response(action: &str, content: impl FnOnce(&mut Self)) -> String {
        Self::response(action, "ec2.amazonaws.com/doc/2016-11-15", |xml| {
            xml.text("requestId", REQUEST_ID);
            content(xml);
        })
    }

    pub fn auto_scaling_response(action: &str, content: impl FnOnce(&mut Self)) -> String {
        Self::response(action, "autoscaling.amazonaws.com/doc/2011-01-01", |xml| {
            xml.element(&format!("{action}Result"), content);
            xml.element("ResponseMetadata", |xml| xml.text("RequestId", REQUEST_ID));
        })
    }

    fn response(action: &str, namespace: &str, content: impl FnOnce(&mut Self)) -> String {
        let mut xml = Self(format!(
            r#"<?xml version="1.0" encoding="UTF-8"?><{action}Response xmlns="http://{namespace}/">"#
        ));
        content(&mut xml);
        xml.0 + "</" + action + "Response>"
    }

    pub fn element(&mut self, name: &str, content: impl FnOnce(&mut Self)) {
        self.0.extend(["<", name, ">"]);
        content(self);
        self.0.extend(["</", name, ">"]);
    }

    pub fn text(&mut self, name: &str, value: impl Display) {
        self.element(name, |xml| {
            let start = xml.0.len();
            let _ = write!(xml.0, "{value}");
            if xml.0[start..].contains(['&', '<', '>']) {
                let raw = xml.0.split_off(start).replace('&', "&amp;");
                xml.0 += &raw.replace('<', "&lt;").replace('>', "&gt;");
            }
        });
    }

    /// Adds text that is XML already.
    pub fn verbatim(&mut self, xml: &str) {
        self.0 += xml;
    }

    pub fn optional(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.text(name, value);
        }
    }

    /// `entry` is `item` for EC2 and `member` for Auto Scaling.
    pub fn list<T>(
        &mut self,
        (name, entry): (&str, &str),
        items: impl IntoIterator<Item = T>,
        mut content: impl FnMut(&mut Self, T),
    ) {
        self.element(name, |xml| {
            for item in items {
                xml.element(entry, |xml| content(xml, item));
            }
        });
    }
}
