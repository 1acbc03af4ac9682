//! AWS failures, sorted by what we do about them.

/// By error code and not by HTTP status: EC2 throttles with 503 and Auto Scaling with 400.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Throttled,
    /// A missing right, or credentials that AWS does not accept.
    Denied,
    /// The region does not have this call.
    Unsupported,
    /// A call by `InstanceIds` named an id that EC2 does not know.
    UnknownInstance,
    /// Auto Scaling's answer when no lifecycle action is pending.
    Validation,
    Other,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct CloudError {
    pub kind: ErrorKind,
    /// Capped, for logs.
    pub message: String,
    /// The ids that an `UnknownInstance` error names.
    pub unknown_ids: Vec<muster_crds::InstanceId>,
}

impl ErrorKind {
    pub fn of_code(code: &str) -> Self {
        match code {
            "RequestLimitExceeded"
            | "Throttling"
            | "ThrottlingException"
            | "RequestThrottled"
            | "RequestThrottledException"
            | "EC2ThrottledException"
            | "TooManyRequestsException" => Self::Throttled,
            "UnauthorizedOperation"
            | "AccessDenied"
            | "AccessDeniedException"
            | "AuthFailure"
            | "InvalidClientTokenId"
            | "ExpiredToken"
            | "SignatureDoesNotMatch"
            | "OptInRequired" => Self::Denied,
            "UnsupportedOperation" | "Unsupported" | "InvalidAction" => Self::Unsupported,
            "InvalidInstanceID.NotFound" | "InvalidInstanceID.Malformed" => Self::UnknownInstance,
            "ValidationError" => Self::Validation,
            _ => Self::Other,
        }
    }
}

impl CloudError {
    pub fn other(message: String) -> Self {
        Self {
            kind: ErrorKind::Other,
            message,
            unknown_ids: Vec::new(),
        }
    }
}
