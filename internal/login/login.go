// Package login has what the packages under sasl share, and lets clientconfig use
// those of them that a program has imported without importing any itself.
package login

import (
	"fmt"

	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
)

// Each of these is set when its package is initialised, and is nil in a program that does not link it.
var (
	NewKerberos func(Kerberos) (sasl.Mechanism, error)
	NewIAM      func(IAM) sasl.Mechanism
)

// Kerberos is kerberos.Config with what only a JAAS entry can ask for.
type Kerberos struct {
	Principal, Keytab, Password, TicketCache, ServiceName, ConfigFile, AuthorizationID string
	// DefaultKeytab uses the system's keytab if Keytab is empty.
	DefaultKeytab bool
	// TicketCacheFirst tries the ticket cache before a keytab or a password.
	TicketCacheFirst bool
}

// IAM is mskiam.Config without the types of AWS's library.
type IAM struct {
	Region, Profile                             string
	AccessKeyID, SecretAccessKey, SessionToken  string
	RoleARN, SessionName, ExternalID, STSRegion string
	FIPS                                        bool
	// OAuthBearer sends the signature as a token of OAUTHBEARER.
	OAuthBearer bool
}

// Refusal returns an error that trying again will not mend.
func Refusal(format string, args ...any) error {
	return fmt.Errorf("%w: %w", protocol.ErrSASLAuthenticationFailed, fmt.Errorf(format, args...))
}
