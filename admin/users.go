package admin

import (
	"cmp"
	"context"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// Credential is a user's password for one SCRAM mechanism. Brokers manage them from Kafka 2.7 on.
type Credential struct {
	User string
	// Mechanism is "SCRAM-SHA-256" or "SCRAM-SHA-512".
	Mechanism string
	// Iterations is how often the password is hashed: 4096 to 16384. Zero means 4096.
	Iterations int
}

// String returns the user and the mechanism.
func (c Credential) String() string { return c.User + " " + c.Mechanism }

const (
	scramSHA256 = "SCRAM-SHA-256"
	scramSHA512 = "SCRAM-SHA-512"

	minIterations, maxIterations = 4096, 16384
)

func (c Credential) mechanism() (code int8, newHash func() hash.Hash, err error) {
	switch strings.ToUpper(c.Mechanism) {
	case scramSHA256:
		return 1, sha256.New, nil
	case scramSHA512:
		return 2, sha512.New, nil
	}
	return 0, nil, messageError{protocol.ErrUnsupportedSASLMechanism, "the mechanism must be " + scramSHA256 + " or " + scramSHA512}
}

// ListCredentials returns every SCRAM user's credentials, without their secrets.
func (a *Admin) ListCredentials(ctx context.Context) ([]Credential, error) {
	const op = "list SCRAM users"
	resp, err := askOnce(ctx, a, op, toController, func(ctx context.Context, x *exchange[none, *kmsg.DescribeUserSCRAMCredentialsResponse]) (*kmsg.DescribeUserSCRAMCredentialsResponse, error) {
		resp, err := send[*kmsg.DescribeUserSCRAMCredentialsResponse](ctx, x, kmsg.NewPtrDescribeUserSCRAMCredentialsRequest())
		if err != nil {
			return nil, err
		}
		return resp, brokerError(resp.ErrorCode, resp.ErrorMessage)
	})
	if err != nil {
		return nil, err
	}
	var credentials []Credential
	names, failed := map[int8]string{1: scramSHA256, 2: scramSHA512}, map[string]error{}
	for _, r := range resp.Results {
		if r.ErrorCode != 0 {
			failed[r.User] = brokerError(r.ErrorCode, r.ErrorMessage)
		}
		for _, info := range r.CredentialInfos {
			credentials = append(credentials, Credential{r.User, cmp.Or(names[info.Mechanism], "unknown"), int(info.Iterations)})
		}
	}
	slices.SortFunc(credentials, func(a, b Credential) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Mechanism, b.Mechanism))
	})
	return credentials, errorOf(op, failed)
}

// SetPassword creates or replaces a credential. The password is salted and hashed
// here, but the hash is enough to log in with: send it over TLS.
func (a *Admin) SetPassword(ctx context.Context, c Credential, password string) error {
	const op = "set a password"
	iterations, salt := cmp.Or(c.Iterations, minIterations), []byte(rand.Text())
	code, newHash, err := c.mechanism()
	var salted []byte
	switch {
	case err != nil:
	case password == "" || c.User == "":
		err = messageError{protocol.ErrUnacceptableCredential, "neither the user nor the password may be empty"}
	case iterations < minIterations || iterations > maxIterations:
		err = messageError{protocol.ErrUnacceptableCredential, fmt.Sprintf("iterations must be from %d to %d", minIterations, maxIterations)}
	default:
		salted, err = pbkdf2.Key(newHash, password, salt, iterations, newHash().Size()) // Kafka does no SASLprep
	}
	if err != nil {
		return errorOf(op, map[Credential]error{c: err})
	}
	return a.alterCredential(ctx, op, c, &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: c.User, Mechanism: code, Iterations: int32(iterations), Salt: salt, SaltedPassword: salted},
	}})
}

// DeleteCredential deletes a credential. Connections that have logged in with it stay open.
func (a *Admin) DeleteCredential(ctx context.Context, c Credential) error {
	const op = "delete a credential"
	code, _, err := c.mechanism()
	if err != nil {
		return errorOf(op, map[Credential]error{c: err})
	}
	return a.alterCredential(ctx, op, c, &kmsg.AlterUserSCRAMCredentialsRequest{
		Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: c.User, Mechanism: code}},
	})
}

func (a *Admin) alterCredential(ctx context.Context, op string, c Credential, req *kmsg.AlterUserSCRAMCredentialsRequest) error {
	return call[Credential, none]{
		route: toController[Credential],
		ask: func(ctx context.Context, x *exchange[Credential, none]) error {
			resp, err := send[*kmsg.AlterUserSCRAMCredentialsResponse](ctx, x, req)
			if err != nil {
				return err
			}
			for _, r := range resp.Results {
				x.setResult(c, none{}, brokerError(r.ErrorCode, r.ErrorMessage))
			}
			return nil
		},
	}.change(ctx, a, op, []Credential{c})
}
