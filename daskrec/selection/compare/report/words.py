"""The report's models and terms in plain words, for a reader who runs a shop.

The fields in braces are filled from `VOCABULARY`, so that a report on ratings does not speak of purchases.
"""

from daskrec.selection.experiment import NEW, RATINGS, REPEATS

VOCABULARY = {
    "amount": {"user": "customer", "item": "product", "buy": "buy", "bought": "bought", "had": "bought"},
    "rating": {"user": "user", "item": "item", "buy": "like", "bought": "liked", "had": "rated"},
}
TASKS = {
    NEW: "Each list holds only {item}s that the {user} had never {had}. A hit is one that they went on to {buy}.",
    REPEATS: (
        "Here a list may also hold {item}s that the {user} had {had} before. Repeats are easier to predict, so "
        "these figures cannot be compared with those for new {item}s. Go by the kind of list that you send."
    ),
    RATINGS: "The models predict ratings that were hidden from them, and are judged by how far off they are.",
}
MODELS = {
    "popular": "The {item}s {bought} by the most people, the same for everyone.",
    "buy-again": "What the {user} has {bought} most often before.",
    "item-knn": "What is often {bought} by the same people as the {user}'s own {item}s.",
    "user-knn": "What the most similar {user}s {bought}.",
    "rp3beta": "What else people {bought} who share the {user}'s {item}s, with the most popular held back.",
    "next-item": "What people usually {buy} soon after the {user}'s latest {item}s.",
    "slim": "Learns for each {item} the few others that best predict it.",
    "ease": "Learns how much each {item} counts for or against every other.",
    "nmf": "Describes each {user} as a mix of a few themes.",
    "implicit-als": "Learns a taste profile for each {user} and {item} from who {bought} what.",
    "explicit-als": "Learns a taste profile for each {user} and {item} from the ratings.",
    "hybrid": "Learns taste profiles, and can also use facts about {user}s and {item}s.",
    "fm": "Learns how every pair of facts about a {user} and their {item}s goes together.",
    "auto": "A blend of several methods, weighted by what worked on this data.",
}
RECENT = "The {item}s {bought} by the most people in the last {days:g} days, the same for everyone."
EXTERNAL = "Lists that were made elsewhere, judged on the same {user}s and under the same rules."
OWN_MODEL = "A model of your own."
HITS = "Of the {user}s who {bought} such {item}s in the test, {share:.0%} had a hit in their list from {label}"
METRICS = {
    "rmse": "The typical size of the error of a predicted rating, with large errors counting more.",
    "mae": "The average size of the error of a predicted rating.",
    "ndcg": "A score for the hits in a list, which count more near the top. No hits give 0, and a perfect list 1.",
    "precision": "The share of the listed {item}s that are hits.",
    "recall": "The share of what a {user} went on to {buy} that was in their list.",
    "hit_rate": "The share of the {user}s with a relevant item whose list had at least one hit.",
    "map": "The precision of the list down to each hit, averaged. It rewards hits near the top.",
    "mrr": "1 if the first hit is in first place, ½ if it is in second place, and so on.",
    "auc": "The chance that something which the {user} {bought} is ranked above something else. Guessing gives 0.5.",
    "novelty": "How little known the listed {item}s are. Each extra point means that half as many people had them.",
    "coverage": "The share of all {item}s that are in somebody's list.",
    "top20_share": "The share of all places that go to the 20 most listed {item}s. At 100%, no other is shown.",
}
LIST_TERMS = {
    "@{n}": "The number after a measure's name is the length of the lists.",
    "Relevant item": "Something that a {user} {bought} in the test, and that their list could have held.",
    "Baseline": "A simple rule that needs no learning. A model has to beat it to be worth running.",
}
TERMS = {
    "Training, test": "The data is cut in two. The models learn from the training part, and never see the test part.",
    "User, item": "A user is one person, and an item is one thing that can be recommended.",
    "Pair": "One {user} with one {item} that they have {had}, however many times.",
    "95% interval": "Where the figure would likely fall with other {user}s like these.",
    "Behind the leader": "The 95% interval of the gap to the leader, when the two are compared {user} by {user}.",
    "Clearly ahead": "Every other model's gap to the leader stays above 0 throughout that interval.",
    "Too close to call": "Chance could explain the lead: the gap's interval includes 0, or there are too few {user}s.",
    "Fit, evaluate": "The time taken to train the model, and to test it.",
    "Peak RAM, size": "The memory of the whole job while the model trained, and the size of what it learnt.",
}


def in_words_of(kind: str, text: str, **values: object) -> str:
    """Fill in one of these texts for a log of this kind, "amount" or "rating"."""
    return text.format(**VOCABULARY[kind], **values)
