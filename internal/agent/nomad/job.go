package nomad

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// ReadJob reads a job in JSON, or has Nomad parse one in HCL, with the text of a variables file if there is one.
func (a *API) ReadJob(ctx context.Context, name string, data, variables []byte) (*api.Job, error) {
	var job *api.Job
	data = bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))
	switch {
	case len(data) == 0:
		return nil, fmt.Errorf("%s: the file is empty\n\tgive a Nomad job, in HCL or JSON", name)
	case data[0] == '{':
		var wrapped struct{ Job *api.Job }
		err := json.Unmarshal(data, &wrapped)
		if job = wrapped.Job; err == nil && job == nil {
			err = json.Unmarshal(data, &job)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: this is not a job in JSON: %w\n\tnomad job run -output writes one", name, err)
		}
	default:
		// Not Jobs().ParseHCLOpts, which takes no deadline.
		err := a.call(ctx, parseJob, api.QueryOptions{}, func(c *api.Client, q *api.QueryOptions) error {
			request := api.JobsParseRequest{JobHCL: string(data), Variables: string(variables)}
			_, err := c.Raw().Write("/v1/jobs/parse", request, &job, new(api.WriteOptions).WithContext(q.Context()))
			return err
		})
		if r, ok := errors.AsType[refusal](err); ok && r.code == http.StatusBadRequest {
			return nil, fmt.Errorf("%s: %s\n\tgive variables with --var-file; for a job that reads files, pipe in `nomad job run -output`",
				name, strings.ReplaceAll(r.message, "input.hcl", name))
		} else if err != nil {
			return nil, err
		}
	}
	if job != nil {
		job.TaskGroups = present(job.TaskGroups)
	}
	if job == nil || len(job.TaskGroups) == 0 {
		return nil, fmt.Errorf("%s: there is no job with a group here\n\tgive a Nomad job, in HCL or JSON", name)
	}
	return job, nil
}

// present drops the nulls that JSON allows in a list.
func present[T any](list []*T) []*T {
	return slices.DeleteFunc(slices.Clone(list), func(item *T) bool { return item == nil })
}

func valueOf[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}
