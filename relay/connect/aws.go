package connect

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/twmb/franz-go/pkg/sasl"
	msk "github.com/twmb/franz-go/pkg/sasl/aws"
)

// awsRenewalWindow is how long before they expire credentials are renewed. A
// broker ends a session when its credentials expire.
const awsRenewalWindow = 5 * time.Minute

func awsMechanism(instanceRole bool) (sasl.Mechanism, error) {
	if _, err := awsCredentials(context.Background(), instanceRole); err != nil {
		return nil, err
	}
	// The SDK reads variables and files once, and keeps keys that state no
	// expiry for ever. Looking them up afresh notices a rewritten file.
	lookUp := aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
		ctx, cancel := context.WithTimeout(ctx, issuerTimeout)
		defer cancel()
		provider, err := awsCredentials(ctx, instanceRole)
		if err != nil {
			return aws.Credentials{}, err
		}
		keys, err := provider.Retrieve(ctx)
		if err != nil {
			// The cause is not printed: it can quote a credential process's output.
			return keys, explain(err, "AWS gave no credentials; see what 'aws sts get-caller-identity' says with the same variables")
		}
		if !keys.CanExpire {
			keys.CanExpire, keys.Expires = true, time.Now()
		}
		return keys, nil
	})
	cache := aws.NewCredentialsCache(lookUp, func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = awsRenewalWindow })
	return msk.ManagedStreamingIAM(func(ctx context.Context) (msk.Auth, error) {
		keys, err := cache.Retrieve(ctx)
		return msk.Auth{AccessKey: keys.AccessKeyID, SecretKey: keys.SecretAccessKey, SessionToken: keys.SessionToken}, err
	}), nil
}

// awsCredentials picks a source of credentials as the AWS command line does,
// without asking it yet.
func awsCredentials(ctx context.Context, instanceRole bool) (aws.CredentialsProvider, error) {
	var options []func(*config.LoadOptions) error
	if !instanceRole {
		options = append(options,
			config.WithEC2IMDSClientEnableState(imds.ClientDisabled),
			config.WithDefaultsMode(aws.DefaultsModeStandard), // the mode "auto" asks it too
		)
	}
	loaded, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return nil, explain(err, "cannot load the AWS settings: %v", err)
	}
	if !instanceRole && aws.IsCredentialsProvider(loaded.Credentials, (*ec2rolecreds.Provider)(nil)) {
		return nil, explain(nil, "AWS_MSK_IAM found no credentials; set AWS_PROFILE or AWS_ACCESS_KEY_ID, give the pod or task a role, or add --sasl-aws-instance-role on EC2")
	}
	return loaded.Credentials, nil
}
