// Package ec2client makes the SDK's EC2 client.
//
// Never put the client in an interface value, nor in a struct that is put in one: the
// linker then keeps all its operations. Hold the few method values that are needed.
package ec2client

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/smithy-go/logging"
)

// New takes credentials, region and endpoint from where the AWS command line does, unless the options say otherwise.
func New(ctx context.Context, options ...func(*config.LoadOptions) error) (*ec2.Client, error) {
	settings, err := Settings(ctx, options...)
	if err != nil {
		return nil, err
	}
	return ec2.NewFromConfig(settings), nil
}

// Settings is what [New] makes its client from, for a caller that needs other services too.
func Settings(ctx context.Context, options ...func(*config.LoadOptions) error) (aws.Config, error) {
	settings, err := config.LoadDefaultConfig(ctx, append(options, config.WithLogger(logging.Nop{}))...)
	if err != nil {
		return aws.Config{}, fmt.Errorf("read the AWS configuration: %w", err)
	}
	if settings.Region == "" {
		return aws.Config{}, errors.New("no AWS region is set\n\tset AWS_REGION, or a region in the profile")
	}
	return settings, nil
}
