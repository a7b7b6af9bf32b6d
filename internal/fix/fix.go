// Package fix offers patches for a check's findings. It offers one only after
// reading it as the last file of the same check, and seeing that it cures the
// finding and breaks nothing else. It does no I/O.
package fix

import (
	"fmt"
	"slices"

	"github.com/plumbline-cni/plumbline/internal/check"
	"github.com/plumbline-cni/plumbline/internal/input"
)

// maxApart is how many findings of one id get patches of their own. More share
// theirs, so that the number of trial checks does not grow with the cluster.
const maxApart = 3

// Offer fills in the fixes of the errors and warnings that checking the files
// gave, the least invasive first. For a clean result it does nothing.
func Offer(files []input.File, result *check.Result) error {
	_, err := offer(files, result)
	return err
}

// offer also returns the number of trial checks.
func offer(files []input.File, result *check.Result) (int, error) {
	groups := group(result)
	if len(groups) == 0 {
		return 0, nil
	}
	read := input.Parse(files)
	site, err := newSite(read, result)
	if err != nil {
		return 0, err
	}
	trials := newTrials(read, result)
	for _, findings := range groups {
		s := site.scope(findings)
		for _, propose := range strategies(findings[0].ID) {
			if err := offerFirst(propose(s), findings, trials); err != nil {
				return 0, err
			}
		}
	}
	return len(trials.cured), nil
}

// offerFirst gives each finding the first of the proposals that cures it.
func offerFirst(proposals []*proposal, findings []*check.Finding, trials *trials) error {
	waiting := slices.Clone(findings)
	for _, p := range proposals {
		if len(waiting) == 0 {
			break
		}
		text, err := p.text()
		if err != nil {
			return fmt.Errorf("write the patch for %s: %w", findings[0].ID, err)
		}
		cured, fix := trials.run(text), check.Fix{Summary: p.summary(), Patch: text}
		waiting = slices.DeleteFunc(waiting, func(f *check.Finding) bool {
			if cured[f] && !slices.ContainsFunc(f.Fixes, func(have check.Fix) bool { return have.Patch == text }) {
				f.Fixes = append(f.Fixes, fix)
			}
			return cured[f]
		})
	}
	return nil
}

// group returns the findings that may have a fix, in sets that share their patches.
func group(result *check.Result) [][]*check.Finding {
	var ids []check.ID
	byID := map[check.ID][]*check.Finding{}
	for _, f := range faults(result) {
		if byID[f.ID] == nil && len(strategies(f.ID)) > 0 {
			ids = append(ids, f.ID)
		}
		byID[f.ID] = append(byID[f.ID], f)
	}
	var groups [][]*check.Finding
	for _, id := range ids {
		if findings := byID[id]; len(findings) > maxApart {
			groups = append(groups, findings)
		} else {
			groups = slices.AppendSeq(groups, slices.Chunk(findings, 1))
		}
	}
	return groups
}

// faults returns the errors and warnings.
func faults(result *check.Result) []*check.Finding {
	var out []*check.Finding
	for i := range result.Findings {
		if f := &result.Findings[i]; f.Severity != check.Note {
			out = append(out, f)
		}
	}
	return out
}
