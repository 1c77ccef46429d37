package core

import "errors"

// ErrNotOwned reports a partition that is not a member's, or is not any more.
var ErrNotOwned = errors.New("the partition is not assigned to this member, or has been revoked or lost")
