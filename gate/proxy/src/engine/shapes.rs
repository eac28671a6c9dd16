//! The fields that each request may have. One that can open something is judged where its request is served.

use super::fields::Nested::{ByName, Objects};
use super::fields::Shape;

const DRIVER: Shape = Shape::of("Name Options");

const MOUNT: Shape = Shape {
    plain: "Type Source Target ReadOnly",
    dropped: "Consistency",
    nested: &[
        (
            "BindOptions",
            Objects(&Shape {
                plain: "Propagation",
                dropped: "CreateMountpoint",
                nested: &[],
            }),
        ),
        (
            "VolumeOptions",
            Objects(&Shape {
                plain: "NoCopy",
                dropped: "Labels",
                nested: &[("DriverConfig", Objects(&DRIVER))],
            }),
        ),
        ("TmpfsOptions", Objects(&Shape::of("SizeBytes Mode"))),
    ],
};

const HOST: Shape = Shape {
    plain: "AutoRemove Binds BlkioWeight CapAdd CapDrop CgroupParent CgroupnsMode ConsoleSize CpuPeriod CpuQuota CpuShares \
            CpusetCpus CpusetMems DeviceCgroupRules DnsOptions DnsSearch ExtraHosts GroupAdd Init IpcMode MaskedPaths Memory \
            MemoryReservation MemorySwap MemorySwappiness NanoCpus NetworkMode PidMode PidsLimit Privileged PublishAllPorts \
            ReadonlyPaths ReadonlyRootfs Runtime SecurityOpt ShmSize Sysctls Tmpfs UTSMode UsernsMode VolumeDriver",
    dropped: "ContainerIDFile Dns Isolation",
    nested: &[
        (
            "DeviceRequests",
            Objects(&Shape::of("Driver Count DeviceIDs Capabilities Options")),
        ),
        (
            "Devices",
            Objects(&Shape::of("PathOnHost PathInContainer CgroupPermissions")),
        ),
        ("LogConfig", Objects(&Shape::of("Type Config"))),
        ("Mounts", Objects(&MOUNT)),
        (
            "PortBindings",
            ByName(&Shape {
                plain: "HostPort",
                dropped: "HostIp",
                nested: &[],
            }),
        ),
        (
            "RestartPolicy",
            Objects(&Shape::of("Name MaximumRetryCount")),
        ),
        ("Ulimits", Objects(&Shape::of("Name Soft Hard"))),
    ],
};

const ENDPOINT: Shape = Shape {
    plain: "Aliases MacAddress",
    dropped: "NetworkID GwPriority",
    nested: &[("IPAMConfig", Objects(&Shape::of("IPv4Address")))],
};

pub const CONTAINER: Shape = Shape {
    plain: "ArgsEscaped AttachStderr AttachStdin AttachStdout Cmd Domainname Entrypoint Env ExposedPorts Hostname Image Labels \
            MacAddress NetworkDisabled OpenStdin Shell StdinOnce StopSignal StopTimeout Tty User Volumes WorkingDir",
    dropped: "name platform authConfig",
    nested: &[
        (
            "Healthcheck",
            Objects(&Shape::of(
                "Test Interval Timeout Retries StartPeriod StartInterval",
            )),
        ),
        ("HostConfig", Objects(&HOST)),
        (
            "NetworkingConfig",
            Objects(&Shape {
                plain: "",
                dropped: "",
                nested: &[("EndpointsConfig", ByName(&ENDPOINT))],
            }),
        ),
    ],
};

pub const EXEC: Shape = Shape {
    plain: "AttachStderr AttachStdin AttachStdout Cmd ConsoleSize DetachKeys Env Privileged Tty User WorkingDir",
    dropped: "Container containerId Detach",
    nested: &[],
};

pub const EXEC_START: Shape = Shape {
    plain: "ConsoleSize Detach Tty",
    dropped: "hijack stdin",
    nested: &[],
};

pub const NETWORK: Shape = Shape {
    plain: "Name Driver Labels",
    dropped: "Attachable CheckDuplicate EnableIPv4 EnableIPv6 Internal",
    nested: &[(
        "IPAM",
        Objects(&Shape {
            plain: "Driver",
            dropped: "",
            nested: &[("Config", Objects(&Shape::of("Subnet IPRange Gateway")))],
        }),
    )],
};

pub const MEMBERSHIP: Shape = Shape {
    plain: "Container Force",
    dropped: "",
    nested: &[("EndpointConfig", Objects(&ENDPOINT))],
};

pub const VOLUME: Shape = Shape::of("Name Driver DriverOpts Labels");
