//! EC2's records of an instance and of a network interface, with the elements of real ones.

use super::instance::{Instance, Interface, State};
use super::wire::Xml;
use super::{ACCOUNT, Settings};

const SUBNET: &str = "subnet-0a1b2c3d4e5f60718";
const VPC: &str = "vpc-0f1e2d3c4b5a69788";

/// Elements that are the same for every instance, and that nothing of ours reads. They give a
/// record its real size, which is what a reader pays for.
const UNREAD: &str = "\
<amiLaunchIndex>0</amiLaunchIndex><productCodes/><keyName>kubernetes.testbed</keyName>\
<monitoring><state>disabled</state></monitoring><architecture>x86_64</architecture>\
<rootDeviceType>ebs</rootDeviceType><rootDeviceName>/dev/sda1</rootDeviceName>\
<virtualizationType>hvm</virtualizationType><hypervisor>xen</hypervisor>\
<ebsOptimized>false</ebsOptimized><enaSupport>true</enaSupport>\
<cpuOptions><coreCount>1</coreCount><threadsPerCore>2</threadsPerCore></cpuOptions>\
<capacityReservationSpecification><capacityReservationPreference>open\
</capacityReservationPreference></capacityReservationSpecification>\
<hibernationOptions><configured>false</configured></hibernationOptions>\
<enclaveOptions><enabled>false</enabled></enclaveOptions>\
<metadataOptions><state>applied</state><httpTokens>required</httpTokens>\
<httpPutResponseHopLimit>1</httpPutResponseHopLimit><httpEndpoint>enabled</httpEndpoint>\
<httpProtocolIpv6>disabled</httpProtocolIpv6><instanceMetadataTags>disabled\
</instanceMetadataTags></metadataOptions>\
<maintenanceOptions><autoRecovery>default</autoRecovery><rebootMigration>default\
</rebootMigration></maintenanceOptions>\
<networkPerformanceOptions><bandwidthWeighting>default</bandwidthWeighting>\
</networkPerformanceOptions>\
<bootMode>uefi-preferred</bootMode><currentInstanceBootMode>uefi</currentInstanceBootMode>\
<platformDetails>Linux/UNIX</platformDetails><usageOperation>RunInstances</usageOperation>\
<privateDnsNameOptions><hostnameType>ip-name</hostnameType>\
<enableResourceNameDnsARecord>false</enableResourceNameDnsARecord>\
<enableResourceNameDnsAAAARecord>false</enableResourceNameDnsAAAARecord></privateDnsNameOptions>";
const SECURITY_GROUPS: &str = "\
<groupSet><item><groupId>sg-0123456789abcdef0</groupId><groupName>nodes.testbed</groupName></item>\
</groupSet>";

pub(super) fn write_instance(xml: &mut Xml, instance: &Instance, settings: &Settings) {
    let (code, state) = instance.state.code_and_name();
    let is_terminated = instance.state == State::Terminated;
    xml.verbatim(&instance.unknown_elements);
    xml.text("instanceId", &instance.id);
    xml.text("imageId", "ami-0123456789abcdef0");
    xml.element("instanceState", |xml| {
        xml.text("code", code);
        xml.text("name", state);
    });
    match instance.terminated_at.filter(|_| is_terminated) {
        Some(at) => {
            let at = at.strftime("%Y-%m-%d %H:%M:%S GMT");
            xml.text("reason", format_args!("User initiated ({at})"));
            xml.element("stateReason", |xml| {
                let code = "Client.UserInitiatedShutdown";
                xml.text("code", code);
                xml.text("message", format_args!("{code}: User initiated shutdown"));
            });
        }
        None => xml.text("reason", ""),
    }
    xml.text("instanceType", &instance.instance_type);
    xml.text("launchTime", launch_time(instance));
    xml.element("placement", |xml| {
        xml.text("availabilityZone", &instance.zone);
        let zone_id = settings.zone_id_in_placement.then(|| instance.zone_id());
        xml.optional("availabilityZoneId", zone_id);
        xml.text("groupName", "");
        xml.text("tenancy", "default");
    });
    xml.optional("instanceLifecycle", instance.spot.then_some("spot"));
    xml.text("clientToken", format_args!("{:0>36}", serial(instance)));
    xml.text("usageOperationUpdateTime", launch_time(instance));
    xml.element("operator", |xml| xml.text("managed", instance.managed));
    xml.verbatim(UNREAD);
    xml.list(("tagSet", "item"), &instance.tags, |xml, (key, value)| {
        xml.text("key", key);
        xml.text("value", value);
    });
    if is_terminated {
        xml.verbatim("<privateDnsName/><dnsName/><groupSet/>");
        xml.verbatim("<blockDeviceMapping/><networkInterfaceSet/>");
    } else {
        write_attachments(xml, instance, settings);
    }
}

/// What an instance loses when it is terminated.
fn write_attachments(xml: &mut Xml, instance: &Instance, settings: &Settings) {
    xml.text("privateDnsName", &instance.private_dns_name);
    xml.text("dnsName", instance.public_dns_name.as_deref().unwrap_or(""));
    xml.text("vpcId", VPC);
    xml.text("subnetId", SUBNET);
    xml.optional("privateIpAddress", instance.ipv4());
    xml.optional("ipv6Address", instance.ipv6());
    xml.optional("ipAddress", instance.public_ip);
    xml.text("sourceDestCheck", true);
    xml.verbatim(SECURITY_GROUPS);
    xml.list(("blockDeviceMapping", "item"), [()], |xml, ()| {
        xml.text("deviceName", "/dev/sda1");
        xml.element("ebs", |xml| {
            xml.text("volumeId", format_args!("vol-{}", serial(instance)));
            xml.text("status", "attached");
            xml.text("attachTime", launch_time(instance));
            xml.text("deleteOnTermination", true);
        });
    });
    xml.element("iamInstanceProfile", |xml| {
        let arn = format_args!("arn:aws:iam::{ACCOUNT}:instance-profile/nodes.testbed");
        xml.text("arn", arn);
        xml.text("id", "AIPAEXAMPLETESTBED000");
    });
    let mut interfaces: Vec<_> = instance.interfaces.iter().collect();
    if settings.shuffle {
        fastrand::shuffle(&mut interfaces);
    }
    xml.list(("networkInterfaceSet", "item"), interfaces, |xml, one| {
        write_interface(xml, instance, one, false);
    });
}

/// An interface that is listed by itself names its instance and zone too.
pub(super) fn write_interface(
    xml: &mut Xml,
    instance: &Instance,
    interface: &Interface,
    by_itself: bool,
) {
    let id = instance.interface_id(interface);
    let is_primary = (instance.primary_interface()).is_some_and(|one| std::ptr::eq(one, interface));
    let write_names = |xml: &mut Xml| {
        xml.optional(
            "privateDnsName",
            is_primary.then_some(&instance.private_dns_name),
        );
        if let Some(ip) = instance.public_ip.filter(|_| is_primary) {
            xml.element("association", |xml| {
                xml.text("publicIp", ip);
                let name = instance.public_dns_name.as_deref();
                xml.text("publicDnsName", name.unwrap_or(""));
                xml.text("ipOwnerId", "amazon");
            });
        }
    };
    if by_itself {
        xml.verbatim(&instance.unknown_elements);
        xml.text("availabilityZone", &instance.zone);
    }
    xml.text("networkInterfaceId", &id);
    xml.text("subnetId", SUBNET);
    xml.text("vpcId", VPC);
    xml.text("description", "");
    xml.text("ownerId", ACCOUNT);
    xml.text("status", &interface.status);
    xml.text("macAddress", interface.mac());
    xml.optional("privateIpAddress", interface.ipv4s.first());
    write_names(xml);
    xml.text("sourceDestCheck", true);
    xml.text("interfaceType", "interface");
    xml.verbatim(SECURITY_GROUPS);
    xml.element("attachment", |xml| {
        xml.text("attachmentId", id.replacen("eni", "eni-attach", 1));
        if by_itself {
            xml.text("instanceId", &instance.id);
            xml.text("instanceOwnerId", ACCOUNT);
        }
        xml.text("deviceIndex", interface.device);
        xml.text("networkCardIndex", interface.card);
        match &*interface.status {
            "in-use" => xml.text("status", "attached"),
            other => xml.text("status", other),
        }
        xml.text("attachTime", launch_time(instance));
        xml.text("deleteOnTermination", true);
    });
    if by_itself {
        xml.text("tagSet", "");
    }
    let ipv4s = interface.ipv4s.iter().enumerate();
    xml.list(
        ("privateIpAddressesSet", "item"),
        ipv4s,
        |xml, (index, ip)| {
            xml.text("privateIpAddress", ip);
            xml.text("primary", index == 0);
            if index == 0 {
                write_names(xml);
            }
        },
    );
    xml.list(("ipv6AddressesSet", "item"), &interface.ipv6s, |xml, ip| {
        xml.text("ipv6Address", ip);
        xml.text("isPrimaryIpv6", false);
    });
    if !interface.ipv6_prefixes.is_empty() {
        let prefixes = &interface.ipv6_prefixes;
        xml.list(("ipv6PrefixSet", "item"), prefixes, |xml, prefix| {
            xml.text("ipv6Prefix", prefix);
        });
    }
}

fn serial(instance: &Instance) -> &str {
    instance.id.trim_start_matches("i-")
}

fn launch_time(instance: &Instance) -> impl std::fmt::Display {
    instance.launched_at.strftime("%Y-%m-%dT%H:%M:%S.000Z")
}
