// The pinned pieces by address: a treap in which each node knows where its subtree ends.
#include "private.h"

static struct piece *root;
static size_t aside; // a piece changes state only while it is out of the tree

// Records lie at even steps, and this mixing makes their addresses as good as random.
static uint64_t priority(const struct piece *p)
{
	uint64_t x = (uintptr_t)p * 0x9e3779b97f4a7c15;
	return (x ^ x >> 32) * 0x9e3779b97f4a7c15;
}

static bool before(const struct piece *a, const struct piece *b) { return a->range.start != b->range.start ? a->range.start < b->range.start : a < b; }

static struct piece *updated(struct piece *p)
{
	p->last_end = p->range.end;
	if (p->left && p->left->last_end > p->last_end)
		p->last_end = p->left->last_end;
	if (p->right && p->right->last_end > p->last_end)
		p->last_end = p->right->last_end;
	return p;
}

static void split(struct piece *tree, const struct piece *at, struct piece **low, struct piece **high)
{
	if (!tree) {
		*low = *high = NULL;
	} else if (before(tree, at)) {
		split(tree->right, at, &tree->right, high);
		*low = updated(tree);
	} else {
		split(tree->left, at, low, &tree->left);
		*high = updated(tree);
	}
}

static struct piece *join(struct piece *low, struct piece *high)
{
	if (!low || !high)
		return low ? low : high;
	if (priority(low) > priority(high)) {
		low->right = join(low->right, high);
		return updated(low);
	}
	high->left = join(low, high->left);
	return updated(high);
}

static struct piece *without(struct piece *tree, const struct piece *p)
{
	if (tree == p)
		return join(p->left, p->right);
	if (before(p, tree))
		tree->left = without(tree->left, p);
	else
		tree->right = without(tree->right, p);
	return updated(tree);
}

void tree_insert(struct piece *p)
{
	struct piece *low, *high;
	split(root, p, &low, &high);
	p->left = p->right = NULL;
	root = join(join(low, updated(p)), high);
	aside += p->state == ASIDE;
}

void tree_remove(struct piece *p)
{
	root = without(root, p);
	aside -= p->state == ASIDE;
}

size_t tree_count_aside(void) { return aside; }

struct piece *tree_first(struct range r)
{
	for (struct piece *p = is_empty(r) ? NULL : root; p;) {
		if (p->left && p->left->last_end > r.start)
			p = p->left;
		else if (p->range.start >= r.end)
			break;
		else if (p->range.end > r.start)
			return p;
		else
			p = p->right;
	}
	return NULL;
}

void tree_clear(void)
{
	root = NULL;
	aside = 0;
}
